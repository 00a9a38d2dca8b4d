#pragma once

#include <string_view>

namespace sinew::report {

/// A dataset's page, as a format of: its name, the generator's tag, the style sheet, a summary, a
/// note on limits, Sinew's version, the description, any episodes, and the script.
inline constexpr std::string_view kDatasetMarkup = R"html(<!doctype html>
<html lang="en"><head><meta charset="utf-8">{1}
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline';
 script-src 'unsafe-inline' 'self' file:; media-src 'self' file: blob:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0} · Sinew dataset</title><style>{2}</style></head>
<body><header><h1>{0}</h1><small>{3}</small><p><small>{4}</small></p></header>
<nav><input id="filter" type="search" placeholder="Task or number" aria-label="Filter the episodes">
<div id="list" class="card"></div></nav>
<main><noscript>This page needs JavaScript.</noscript>
<div class="title"><h2 id="title"></h2><p id="task" dir="auto"></p></div>
<section id="stage"><div id="cameras"></div>
<div id="controls" class="card"><button id="play">Play</button>
<input id="slider" type="range" min="0" value="0" aria-label="Frame"><output id="clock"></output>
<select id="speed" aria-label="Speed"><option value="0.25">¼×</option><option value="1" selected>1×</option>
<option value="2">2×</option><option value="4">4×</option></select>
<label><input id="mark" type="checkbox"> Delete</label></div>
<pre id="command" hidden></pre>
<p class="wide"><small>Space plays. ← → step a frame, with Shift a second. ↑ ↓ change the episode. X marks it for deletion. A click on a curve goes to that frame.</small></p>
</section><section id="curves"></section></main>
<footer><small>Written by Sinew {5}</small></footer>
<script type="application/json" id="description">{6}</script>
{7}<script>{8}</script></body></html>
)html";

/// Follows the report's own.
inline constexpr std::string_view kDatasetStyleSheet = R"css(
body { max-width: 1900px; padding: 16px 20px; display: grid; gap: 0 16px;
  grid-template-columns: 230px minmax(0, 1fr); align-items: start; }
header, footer { grid-column: 1 / -1; }
header h1 { display: inline; margin-right: 12px; font-size: 22px; }
header p { margin: 2px 0 10px; }
footer { margin-top: 16px; }
button, input, select { font: inherit; accent-color: #2a6fdb; }
nav { position: sticky; top: 12px; display: grid; gap: 8px; grid-template-columns: minmax(0, 1fr); }
#filter { padding: 5px 10px; color: inherit; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; }
#list { max-height: calc(100vh - 130px); padding: 0; overflow: hidden auto; }
#list a { display: block; height: 50px; padding: 5px 10px; color: inherit; text-decoration: none;
  border-left: 3px solid transparent; content-visibility: auto; contain-intrinsic-size: auto 40px; }
#list a[hidden] { display: none; }
#list a:hover, #list [aria-current] { background: var(--rule); }
#list [aria-current] { border-color: #2a6fdb; }
#list .marked b { color: var(--bad); text-decoration: line-through; }
#list span { float: right; color: var(--muted); font-size: 13px; }
#list small { display: block; overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
main { display: grid; gap: 0 16px; grid-template-columns: minmax(0, 1fr) minmax(0, 1fr);
  align-items: start; }
.title { grid-column: 1 / -1; display: flex; gap: 12px; align-items: baseline; margin-bottom: 10px; }
.title h2 { margin: 0; white-space: nowrap; }
#task { margin: 0; max-height: 6em; overflow-y: auto; white-space: pre-wrap; }
#stage { position: sticky; top: 12px; z-index: 1; background: var(--page); }
#cameras { display: grid; gap: 8px; grid-template-columns: repeat(var(--across), minmax(0, 1fr)); }
#cameras figure { position: relative; padding: 0; overflow: hidden; }
#cameras video { max-height: calc((100vh - 260px) / var(--down) - 32px); cursor: pointer; }
/* Firefox shows a wrong frame after a seek in a video that is wholly hidden. */
#cameras .waiting video { opacity: .01; }
#cameras p { position: absolute; inset: 0 0 26px; margin: 0; padding: 10px; overflow: auto;
  font-size: 13px; background: var(--card); }
#cameras p:empty { display: none; }
#cameras figcaption { padding: 3px 10px; color: var(--muted); font-size: 13px; overflow: hidden;
  white-space: nowrap; text-overflow: ellipsis; }
#controls { display: flex; flex-wrap: wrap; gap: 4px 10px; align-items: center; margin-top: 8px;
  padding: 8px 10px; font-size: 13px; }
#play { width: 60px; padding-inline: 0; }
#slider { flex: 1 1 80px; min-width: 0; }
#command { margin-top: 8px; background: var(--card); }
output { font-variant-numeric: tabular-nums; white-space: nowrap; }
#curves { display: grid; gap: 8px; grid-template-columns: repeat(auto-fill, minmax(190px, 1fr)); }
#curves .legend { grid-column: 1 / -1; margin: 4px 0 0 -14px; color: var(--ink); font-weight: 600; }
#curves figure { padding: 6px 10px 8px; }
#curves figcaption { display: flex; gap: 8px; font-size: 13px; }
#curves figcaption span { flex: 1; overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
#curves output { color: var(--c); }
.trace { position: relative; margin-top: 2px; cursor: crosshair; touch-action: pan-y;
  user-select: none; }
.trace svg { height: 80px; margin: 0; overflow: visible; }
.trace path { fill: none; stroke: var(--c); stroke-width: 1.5; stroke-linejoin: round;
  stroke-linecap: round; vector-effect: non-scaling-stroke; }
.trace small { position: absolute; left: 0; font-size: 10px; line-height: 1; }
.trace .high { top: 0; } .trace .low { bottom: 0; }
.trace::after { content: ""; position: absolute; top: 0; bottom: 0; left: calc(var(--at) * 100%);
  border-left: 1px solid var(--ink); }
@media (max-width: 900px) {
  body, main { display: block; } body { padding: 12px 10px; }
  nav { position: static; margin-bottom: 12px; } #list { max-height: 128px; }
  #stage { top: 0; padding-block: 4px 8px; } #stage .wide { display: none; }
  #cameras video { max-height: calc(34vh / var(--down) - 20px); }
}
)css";

}  // namespace sinew::report
