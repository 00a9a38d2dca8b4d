#pragma once

// The part of each shell's completion that does not depend on the commands. It calls
// `_sinew_scope NAME`, which `sinew completion` writes, and which fails for an unknown name.
// A scope is a command ("sinew dataset info"), the flags of one type ("--env.type=hover"), or those
// of all types ("--env.type="). Its entries are lines of three fields with tabs between them:
//
//     WORD       -           DESCRIPTION     a subcommand, or a choice for a bare argument
//     --FLAG=    VALUES      DESCRIPTION     a flag that needs a value
//     --FLAG     VALUES      DESCRIPTION     a flag that may go without
//     /          -           -               bare arguments are paths
//     @          --FLAG=     -               that flag's value names one more scope
//
// VALUES are choices with spaces between them, or / for a path, or - for any text.

#include <string_view>

namespace sinew {

inline constexpr std::string_view kBashCompletion = R"sh(
_sinew() {
  # COMP_WORDS is split at = and : too, so the line is split anew.
  local line=${COMP_LINE:0:COMP_POINT} typed
  read -a typed <<<"$line"
  [[ $line == *[^\\][[:space:]] ]] && typed+=('')
  local current=${typed[-1]} previous=${typed[-2]-} scope=sinew entries=() word values rest
  for word in "${typed[@]:1:${#typed[@]}-2}"; do
    _sinew_scope "$scope $word" >/dev/null && scope+=" $word"
  done
  while IFS=$'\t' read -r word values rest; do
    if [[ $word != @ ]]; then
      entries+=("$word"$'\t'"$values")
      continue
    fi
    rest=
    [[ $COMP_LINE =~ ${values%=}[=\ ]([[:alnum:]_]+) ]] && rest=${BASH_REMATCH[1]}
    mapfile -t -O "${#entries[@]}" entries < <(_sinew_scope "$values$rest" || _sinew_scope "$values")
  done < <(_sinew_scope "$scope")

  local flag= lead= candidates=()
  if [[ $current == --*=* ]]; then
    flag=${current%%=*} lead=${current%%=*}=
  elif [[ $current != -* && $previous == --* && " ${entries[*]}" == *" $previous="$'\t'* ]]; then
    flag=$previous
  fi
  for rest in "${entries[@]}"; do
    word=${rest%%$'\t'*} values=${rest#*$'\t'} values=${values%%$'\t'*}
    if [[ -n $flag ]]; then
      [[ ${word%=} == "$flag" && $values != - ]] || continue
      [[ $values == / ]] && compopt -o default && return
      for word in $values; do candidates+=("$lead$word"); done
    elif [[ $word == / ]]; then
      [[ $current != -* ]] && compopt -o default && return
    elif [[ $word != -* || $current == -* ]]; then
      candidates+=("$word")
    fi
  done
  # Readline replaces only $2, which is what follows the last = or :.
  local kept=$((${#current} - ${#2}))
  COMPREPLY=()
  for word in "${candidates[@]}"; do
    [[ $word == "$current"* ]] && COMPREPLY+=("${word:kept}")
  done
  [[ -z $flag && $current == -* ]] && compopt -o nospace
  return 0
}
complete -F _sinew sinew
)sh";

inline constexpr std::string_view kZshCompletion = R"sh(
_sinew() {
  local scope=sinew entry word action type line=" ${words[*]} "
  local -a entries fields specs commands
  while ((CURRENT > 2)) && _sinew_scope "$scope $words[2]" >/dev/null; do
    scope+=" $words[2]"
    shift words
    ((CURRENT--))
  done
  entries=(${(f)"$(_sinew_scope $scope)"})
  for entry in ${(M)entries:#@*}; do
    word=${${(ps:\t:)entry}[2]}
    type=${${line##* ${word%=}[= ]}%% *}
    entries+=(${(f)"$(_sinew_scope $word$type || _sinew_scope $word)"})
  done
  for entry in $entries; do
    fields=(${(ps:\t:)entry})
    case $fields[2] in
      /) action=_files ;;
      -) action=' ' ;;
      *) action="($fields[2])" ;;
    esac
    case $fields[1] in
      @) ;;
      /) specs+=('*:path:_files') ;;
      --*=) specs+=("$fields[1][${fields[3]//\]/\\]}]:value:$action") ;;
      --*) specs+=("$fields[1]=-[${fields[3]//\]/\\]}]::value:$action") ;;
      *) commands+=("$fields[1]:$fields[3]") ;;
    esac
  done
  if (($#commands && CURRENT == 2)) && [[ $PREFIX != -* ]]; then
    _describe command commands
  else
    _arguments $specs
  fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _sinew "$@"; else compdef _sinew sinew; fi
)sh";

inline constexpr std::string_view kFishCompletion = R"sh(
function _sinew
    set -l typed (commandline -opc)
    set -l current (commandline -ct)
    set -l scope sinew
    for word in $typed[2..]
        _sinew_scope "$scope $word" >/dev/null; and set scope "$scope $word"
    end
    set -l entries (_sinew_scope $scope)
    for selector in (string match -- '@*' $entries | string split -f2 \t)
        set -l type (commandline -p | string match -rg -- (string trim -r -c = -- $selector)'[= ](\w+)')
        set -a entries (_sinew_scope "$selector$type"; or _sinew_scope $selector)
    end
    set -l lead (string match -r -- '^--[^=]+=' $current)
    set -l flag (string trim -r -c = -- "$lead")
    if not string match -q -- '-*' $current; and string match -q -- "$typed[-1]="\t'*' $entries
        set flag $typed[-1]
    end
    set -l values
    if test -n "$flag"
        set values (string match -r -- '^'(string escape --style=regex -- $flag)'=?\t.*' $entries |
            string split -f2 \t | string split ' ' | string match -v -- -)
    else if string match -q -- '-*' $current
        string match -- '-*' $entries | string replace -r '\t[^\t]*' ''
    else
        string match -r -- '^\w.*' $entries | string replace -r '\t[^\t]*' ''
        string match -q -- '/*' $entries; and set values /
    end
    if contains -- / $values
        set values (__fish_complete_path (string sub -s (math (string length -- "$lead") + 1) -- "$current"))
    end
    for value in $values
        printf '%s\n' "$lead$value"
    end
end
complete -c sinew -f -a '(_sinew)'
)sh";

}  // namespace sinew
