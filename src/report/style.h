#pragma once

#include <string_view>

namespace sinew::report {

/// The page's CSS. The classes c0 .. c5 are the palette, which colour-blind readers can tell apart.
inline constexpr std::string_view kStyleSheet = R"css(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b1f27; --muted: #616a79;
  --rule: #e2e5ea; --good: #13773d; --bad: #bb2d24; --warn: #e07b00; }
.c0 { --c: #2a6fdb; } .c1 { --c: #e07b00; } .c2 { --c: #009e73; }
.c3 { --c: #cc5fa0; } .c4 { --c: #56b4e9; } .c5 { --c: #8b8f98; }
@media (prefers-color-scheme: dark) {
  :root { --page: #111318; --card: #1a1d24; --ink: #e7e9ee; --muted: #9aa3b2; --rule: #2d323d;
    --good: #58d68d; --bad: #ff8a80; }
  .c0 { --c: #66a3ff; } .c1 { --c: #ffa940; }
}
* { box-sizing: border-box; }
body { max-width: 1120px; margin: 0 auto; padding: 36px 20px; background: var(--page);
  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 2px 0 22px; font-size: 28px; }
h2 { margin: 38px 0 12px; font-size: 19px; }
h3, h4 { margin: 20px 0 10px; font-size: 15px; }
h4 { color: var(--muted); }
p { margin: 10px 0; }
small { color: var(--muted); font-size: 13px; white-space: pre-line; }
footer { margin-top: 36px; }
figure { margin: 0; }
.card { padding: 14px 16px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 10px; overflow-x: auto; }
.figures, .charts, .flights, .videos, .pairs, .pair { display: grid; gap: 12px; }
.figures { grid-template-columns: repeat(auto-fit, minmax(165px, 1fr)); }
.figures strong { display: block; font-size: 30px; line-height: 1.3; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
.videos { grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)); }
.flights { grid-template-columns: repeat(auto-fill, minmax(min(230px, 100%), 1fr)); }
.pair { grid-template-columns: 1fr 1fr; }
.videos .card, .pair .card { padding: 0; }
.videos figcaption, .pair figcaption { padding: 8px 12px 10px; }
video { display: block; width: 100%; background: #000; }
.badge { font-size: 13px; font-weight: 600; }
.good { color: var(--good); } .bad { color: var(--bad); }
svg { display: block; width: 100%; margin-top: 8px; }
svg text { fill: var(--muted); font-size: 11px; text-anchor: middle; }
svg .y { text-anchor: end; dominant-baseline: middle; }
.grid { stroke: var(--rule); }
polyline { fill: none; stroke: var(--c); stroke-width: 1.8; stroke-linejoin: round; }
polygon { fill: var(--c); opacity: .16; }
circle { fill: var(--c); }
.dashed polyline { stroke-dasharray: 5 4; }
.flights polyline { stroke-width: 1.3; }
.target circle { stroke: var(--c); stroke-width: 1.5; fill-opacity: .85; }
.target text { fill: #1b1f27; font-size: 9px; dominant-baseline: central; }
.open circle { fill: var(--card); } .open text { fill: var(--ink); }
.crash { stroke: var(--bad); stroke-width: 2.5; stroke-linecap: round; }
.legend { display: inline; padding: 0; color: var(--muted); font-size: 13px; }
.legend li { display: inline-block; margin-left: 14px; }
.legend i { display: inline-block; width: 18px; margin: 0 6px 4px 0; border-top: 2px solid var(--c); }
.legend .dashed { border-top-style: dashed; }
table { width: 100%; border-collapse: collapse; overflow-wrap: break-word; }
th, td { padding: 8px 10px; text-align: left; vertical-align: baseline; }
tr + tr { border-top: 1px solid var(--rule); }
tr:first-child th { color: var(--muted); font-size: 13px; font-weight: 500; }
.total, .group { font-weight: 600; }
.group { background: var(--page); }
.task td:first-child { padding-left: 34px; }
.task td:first-child small { float: left; margin: 2px 0 0 -24px; }
.warning { margin-bottom: 12px; border-left: 4px solid var(--warn); }
.warning ul { margin: 6px 0 0; padding-left: 20px; }
.n { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.plot { width: 22%; vertical-align: middle; }
.bar { position: relative; height: 14px; background: var(--rule); border-radius: 3px; }
.bar i { position: absolute; height: 100%; background: var(--c); border-radius: 3px; }
.bar u { position: absolute; top: 3px; height: 8px; border: solid var(--ink); border-width: 0 2px;
  background: linear-gradient(var(--ink), var(--ink)) center / 100% 2px no-repeat; }
.signed { background: linear-gradient(var(--muted), var(--muted)) center / 1px 100% no-repeat,
  var(--rule); }
.signed em { position: absolute; top: 2px; width: 10px; height: 10px; margin-left: -5px;
  border-radius: 50%; background: var(--ink); }
.stack { display: grid; grid-template-columns: minmax(0, 1fr); gap: 12px; }
.stack > .card { margin: 0; }
.stack td, .stack th { padding-block: 5px; }
.stack .name { width: 40%; overflow-wrap: anywhere; }
.term { white-space: nowrap; }
code { font: 13px ui-monospace, monospace; display: inline-block; }
.stages { margin: 0; list-style: none; }
pre, dl { font: 13px/1.5 ui-monospace, monospace; }
pre { margin: 4px 0 12px; padding: 8px 10px; background: var(--page); border-radius: 6px;
  white-space: pre-wrap; user-select: all; }
pre span { display: inline-block; }
details + details, .videos + details, .figures + .card { margin-top: 12px; }
summary { cursor: pointer; font-weight: 600; }
dl { margin: 10px 0 0; columns: 440px; column-gap: 32px; }
dl div { display: grid; grid-template-columns: 1fr 1fr; gap: 12px; padding: 3px 0;
  break-inside: avoid; border-top: 1px solid var(--rule); }
dt { color: var(--muted); } dd { margin: 0; }
@media (max-width: 600px) {
  body { padding: 24px 10px; } .card { padding: 10px; } .plot, .wide { display: none; }
  table { font-size: 13px; } th, td { padding: 8px 4px; } th.n { white-space: normal; }
}
)css";

}  // namespace sinew::report
