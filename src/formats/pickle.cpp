#include "formats/pickle.h"

#include <bit>
#include <map>
#include <utility>

#include "base/error.h"

namespace sinew {
namespace {

/// The pickle's stack machine. The instructions have the names of Python's `pickletools`.
class Unpickler {
 public:
  using Kind = Pickled::Kind;

  Unpickler(std::string_view bytes, const fs::path& source, std::deque<Pickled>& values)
      : bytes_(bytes), source_(&source), values_(&values) {}

  const Pickled* run() {
    for (std::size_t count = 0; count < Pickle::kMaxInstructions; ++count) {
      const char code = take(1).front();
      if (code == '.') return pop();  // STOP
      if (!push_plain(code) && !gather(code) && !describe_call(code) && !keep_books(code)) {
        refuse(fmt::format("its instruction {:#04x} is not one that data needs",
                           static_cast<unsigned char>(code)));
      }
    }
    refuse(fmt::format("it has more than {} instructions", Pickle::kMaxInstructions));
  }

 private:
  bool push_plain(char code) {
    // clang-format off
    switch (code) {
      case 'N': push(Kind::kNone); break;                                        // NONE
      case '\x88': push(Kind::kInteger).integer = 1; break;                      // NEWTRUE
      case '\x89': push(Kind::kInteger).integer = 0; break;                      // NEWFALSE
      case 'K': push(Kind::kInteger).integer = signed_number(1) & 0xFF; break;   // BININT1
      case 'M': push(Kind::kInteger).integer = signed_number(2) & 0xFFFF; break; // BININT2
      case 'J': push(Kind::kInteger).integer = signed_number(4); break;          // BININT
      case '\x8a': push(Kind::kInteger).integer = signed_number(number(1)); break;  // LONG1
      case 'G': push(Kind::kFloat).real = big_endian_real(); break;              // BINFLOAT
      case '\x8c': push(Kind::kText).text = take(number(1)); break;              // SHORT_BINUNICODE
      case 'X': push(Kind::kText).text = take(number(4)); break;                 // BINUNICODE
      case 'C': push(Kind::kBytes).text = take(number(1)); break;                // SHORT_BINBYTES
      case 'B': push(Kind::kBytes).text = take(number(4)); break;                // BINBYTES
      case '\x8e':                                                               // BINBYTES8
      case '\x96': push(Kind::kBytes).text = take(number(8)); break;             // BYTEARRAY8
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool gather(char code) {
    // clang-format off
    switch (code) {
      case '(': marks_.push_back(stack_.size()); break;                          // MARK
      case ']': push(Kind::kList); break;                                        // EMPTY_LIST
      case '}': push(Kind::kDict); break;                                        // EMPTY_DICT
      case ')': push(Kind::kTuple); break;                                       // EMPTY_TUPLE
      case '\x85': wrap(Kind::kTuple, 1); break;                                 // TUPLE1
      case '\x86': wrap(Kind::kTuple, 2); break;                                 // TUPLE2
      case '\x87': wrap(Kind::kTuple, 3); break;                                 // TUPLE3
      case 't': wrap(Kind::kTuple, since_mark()); break;                         // TUPLE
      case 'a': extend(Kind::kList, 1); break;                                   // APPEND
      case 'e': extend(Kind::kList, since_mark()); break;                        // APPENDS
      case 's': extend(Kind::kDict, 2); break;                                   // SETITEM
      case 'u': extend(Kind::kDict, since_mark()); break;                        // SETITEMS
      default: return false;
    }
    // clang-format on
    return true;
  }

  bool describe_call(char code) {
    if (code == 'c') {  // GLOBAL
      const std::string_view module = take_line();
      push_name(module, take_line());
    } else if (code == '\x93') {  // STACK_GLOBAL
      const Pickled* name = pop();
      push_name(pop()->text, name->text);
    } else if (code == 'R' || code == '\x81') {  // REDUCE, NEWOBJ
      const Pickled* arguments = pop();
      push_call(*pop(), *arguments);
    } else if (code == 'b') {  // BUILD
      const Pickled* state = pop();
      top().state = state;
    } else if (code == 'Q') {  // BINPERSID
      wrap(Kind::kReference, 1);
    } else {
      return false;
    }
    return true;
  }

  bool keep_books(char code) {
    if (code == '\x80' || code == '\x95') {  // PROTO, FRAME
      take(code == '\x80' ? 1 : 8);
    } else if (code == 'q' || code == 'r') {  // BINPUT, LONG_BINPUT
      memo_[number(code == 'q' ? 1 : 4)] = &top();
    } else if (code == '\x94') {  // MEMOIZE
      memo_.emplace(memo_.size(), &top());
    } else if (code == 'h' || code == 'j') {  // BINGET, LONG_BINGET
      const auto kept = memo_.find(number(code == 'h' ? 1 : 4));
      if (kept == memo_.end()) refuse("it refers to a value that it never stored");
      stack_.push_back(kept->second);
    } else {
      return false;
    }
    return true;
  }

  // Names and arguments are copied, so these limits keep memory in proportion to the file.
  static constexpr std::size_t kMaxNameLength = 200;
  static constexpr std::size_t kMaxArguments = 32;

  void push_name(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > kMaxNameLength) refuse("it has an overlong name");
    push(Kind::kName).text = fmt::format("{}.{}", module, name);
  }

  void push_call(const Pickled& callee, const Pickled& arguments) {
    if (callee.kind != Kind::kName || arguments.kind != Kind::kTuple ||
        arguments.items.size() > kMaxArguments) {
      refuse("it has a malformed call");
    }
    if (callee.text == "collections.OrderedDict" && arguments.items.empty()) {
      push(Kind::kDict);
      return;
    }
    Pickled& call = push(Kind::kCall);
    call.text = callee.text;
    call.items = arguments.items;
  }

  Pickled& push(Kind kind) {
    stack_.push_back(&values_->emplace_back());
    stack_.back()->kind = kind;
    return *stack_.back();
  }

  Pickled& top() {
    if (stack_.empty()) refuse("it takes a value that is not there");
    return *stack_.back();
  }

  const Pickled* pop() {
    const Pickled* value = &top();
    stack_.pop_back();
    return value;
  }

  std::vector<const Pickled*> pop_many(std::size_t count) {
    if (count > stack_.size()) refuse("it takes a value that is not there");
    std::vector<const Pickled*> values(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                       stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::size_t since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("it ends a group that never began");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void wrap(Kind kind, std::size_t count) {
    std::vector<const Pickled*> items = pop_many(count);
    push(kind).items = std::move(items);
  }

  void extend(Kind kind, std::size_t count) {
    const std::vector<const Pickled*> more = pop_many(count);
    if (top().kind != kind || (kind == Kind::kDict && count % 2 != 0)) {
      refuse("it adds items to something other than a list or a dict");
    }
    top().items.insert(top().items.end(), more.begin(), more.end());
  }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size() - position_) refuse("it ends too early");
    return bytes_.substr(std::exchange(position_, position_ + count), count);
  }

  std::string_view take_line() {
    const std::string_view line = take(bytes_.substr(position_).find('\n'));
    take(1);
    return line;
  }

  std::uint64_t number(std::size_t size) {
    if (size > 8) refuse("it has an integer of more than 64 bits");
    std::uint64_t value = 0;
    const std::string_view digits = take(size);
    for (std::size_t i = 0; i < size; ++i) {
      value |= std::uint64_t{static_cast<unsigned char>(digits[i])} << (8 * i);
    }
    return value;
  }

  std::int64_t signed_number(std::size_t size) {
    const std::uint64_t value = number(size);
    const std::size_t spare = (64 - (8 * size)) % 64;
    return static_cast<std::int64_t>(value << spare) >> spare;
  }

  double big_endian_real() { return std::bit_cast<double>(__builtin_bswap64(number(8))); }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(
        "{} cannot be read: at byte {} of its pickle, {}. Copy the file again, or save it anew "
        "with torch.save.",
        *source_, position_, cause);
  }

  std::string_view bytes_;
  const fs::path* source_;
  std::deque<Pickled>* values_;
  std::size_t position_ = 0;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Pickled*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes, const fs::path& source)
    : root_(Unpickler(bytes, source, values_).run()) {}

}  // namespace sinew
