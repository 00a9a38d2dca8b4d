#pragma once

#include <string_view>

namespace sinew::report {

/// What runs a dataset's page. Text from the dataset reaches the document only as text nodes.
inline constexpr std::string_view kDatasetScript = R"js(
'use strict';
const byId = id => document.getElementById(id);
const page = JSON.parse(byId('description').textContent);
const GAP = 65535;
const CODECS = {av1: ['AV1', 'av01.0.05M.08'], h264: ['H.264', 'avc1.64001f']};
const marked = new Set();
// The episode on show, the place in the list of the one asked for, and the position in frames.
let episode = null, place = -1, position = 0, playing = false;

function add(parent, tag, className = '', text = '') {
  const child = parent.appendChild(document.createElement(tag));
  if (className) child.className = className;
  child.textContent = text;
  return child;
}
const addSvg = (parent, tag) =>
  parent.appendChild(document.createElementNS('http://www.w3.org/2000/svg', tag));
const decode = base64 => Uint8Array.from(atob(base64), letter => letter.charCodeAt(0));
const speed = () => Number(byId('speed').value);

// As many decimals as a curve's levels can tell apart, within five digits.
function show(value, span) {
  if (Number.isNaN(value)) return 'NaN';
  if (span === 0) return String(Number(value.toPrecision(4)));
  const decimals = Math.min(Math.max(2 - Math.floor(Math.log10(span)), 0), 20);
  return String(Number(Number(value.toFixed(decimals)).toPrecision(5)));
}

class Player {
  constructor(camera) {
    this.figure = add(byId('cameras'), 'figure', 'card waiting');
    const video = this.video = add(this.figure, 'video');
    Object.assign(video, {muted: true, playsInline: true, preload: 'auto'});
    video.style.aspectRatio = `${camera.width} / ${camera.height}`;
    this.note = add(this.figure, 'p');
    const label = camera.name.replace(/^observation\.images?\./, '');
    add(this.figure, 'figcaption', '', label).title = camera.name;
    video.onclick = () => play(!playing);
    video.onloadedmetadata = () => this.follow();
    // Until then it may show another episode of the same file.
    video.onseeked = () => this.figure.classList.remove('waiting');
    video.onerror = () => {
      const [name, type] = CODECS[this.clip.codec];
      const fault = video.canPlayType(`video/mp4; codecs="${type}"`) ?
        'This video cannot be played. Has the dataset moved?' : `This browser does not play ${name}.`;
      this.note.textContent = !this.clip.src.startsWith('videos/file-') ? fault :
        `${fault} With --output=FILE.html the page holds its own videos, in H.264.`;
      this.source = null;
    };
  }
  get works() { return !this.note.textContent; }
  get ready() { return this.works && this.video.readyState > 0; }
  get position() { return (this.video.currentTime - this.clip.start_s) / this.clip.period_s; }

  load(clip) {
    this.clip = clip;
    this.note.textContent = clip.note ?? '';
    this.figure.classList.add('waiting');
    this.video.pause();
    if (clip.note || clip.src === this.source) return;
    this.source = clip.src;
    if (this.video.src.startsWith('blob:')) URL.revokeObjectURL(this.video.src);
    this.video.src = !clip.src.startsWith('data:') ? clip.src :
      URL.createObjectURL(new Blob([decode(clip.src.split(',')[1])], {type: 'video/mp4'}));
  }
  // The middle of a frame's time, so that no rounding shows its neighbour.
  follow() {
    if (!this.ready) return;
    this.video.currentTime = this.clip.start_s + (Math.floor(position) + 0.5) * this.clip.period_s;
    this.video.playbackRate = Math.min(Math.max(speed() * this.clip.period_s * page.fps, 0.07), 16);
    if (playing) this.video.play().catch(() => {}); else this.video.pause();
  }
}

class Chart {
  constructor(label, curves, colours) {
    const figure = add(byId('curves'), 'figure', 'card');
    const caption = add(figure, 'figcaption');
    add(caption, 'span', '', label).title = label;
    const trace = add(figure, 'div', 'trace');
    this.svg = addSvg(trace, 'svg');
    this.svg.setAttribute('preserveAspectRatio', 'none');
    this.lines = curves.map((curve, i) => {
      const path = addSvg(this.svg, 'path');
      path.setAttribute('class', colours[i]);
      return {curve, path, output: add(caption, 'output', colours[i])};
    });
    this.bounds = [add(trace, 'small', 'low'), add(trace, 'small', 'high')];
    const point = event => {
      const box = trace.getBoundingClientRect();
      if (episode) seek(Math.round((event.clientX - box.left) / box.width * (episode.length - 1)));
    };
    trace.onpointerdown = event => { trace.setPointerCapture(event.pointerId); point(event); };
    trace.onpointermove = event => { if (trace.hasPointerCapture(event.pointerId)) point(event); };
  }
  draw() {
    const low = Math.min(...this.lines.map(line => episode.ranges[line.curve][0]));
    const high = Math.max(...this.lines.map(line => episode.ranges[line.curve][1]));
    this.span = high - low;
    this.svg.setAttribute('viewBox', `0 -240 ${Math.max(episode.length - 1, 1)} 1480`);
    [low, high].forEach((bound, i) => {
      this.bounds[i].textContent = this.span > 0 ? show(bound, this.span) : '';
    });
    for (const {curve, path} of this.lines) {
      let steps = '', isBroken = true;
      for (let frame = 0; frame < episode.length; frame += episode.stride) {
        const value = valueAt(curve, frame);
        const y = this.span > 0 ? Math.round(1000 * (high - value) / this.span) : 500;
        if (!Number.isNaN(value)) steps += isBroken ? `M${frame} ${y}h0` : `L${frame} ${y}`;
        isBroken = Number.isNaN(value);
      }
      path.setAttribute('d', steps);
    }
  }
  read(frame) {
    for (const {curve, output} of this.lines) output.value = show(valueAt(curve, frame), this.span);
  }
}

function valueAt(curve, frame) {
  const points = Math.ceil(episode.length / episode.stride);
  const level = episode.levels[curve * points + Math.floor(frame / episode.stride)];
  const [low, high] = episode.ranges[curve];
  return level === GAP ? NaN : low + (high - low) * level / (GAP - 1);
}

function drawPosition() {
  const frame = Math.floor(position);
  byId('slider').value = frame;
  byId('clock').value = `${frame} / ${episode.length - 1} · ${(frame / page.fps).toFixed(2)} s`;
  byId('curves').style.setProperty('--at', frame / Math.max(episode.length - 1, 1));
  const task = episode.tasks.filter(([first]) => first <= frame).pop()[1];
  if (byId('task').textContent !== task) byId('task').textContent = task;
  for (const chart of charts) chart.read(frame);
}

function seek(frame) {
  if (!episode) return;
  position = Math.min(Math.max(frame, 0), episode.length - 1);
  for (const player of players) player.follow();
  drawPosition();
}

function play(wanted) {
  if (!episode) return;
  playing = wanted;
  byId('play').textContent = playing ? 'Pause' : 'Play';
  seek(playing && position >= episode.length - 1 ? 0 : Math.floor(position));
}

// The first video sets the pace, and the others are put right if they drift.
let lastTime = 0;
function tick(time) {
  const elapsed_s = (time - lastTime) / 1000;
  lastTime = time;
  requestAnimationFrame(tick);
  if (!playing || !episode) return;
  const [leader, ...others] = players.filter(player => player.works);
  if (!leader) position += elapsed_s * page.fps * speed();
  else if (leader.ready) position = Math.max(leader.position, 0);
  if (position >= episode.length - 1) return play(false);
  for (const player of others.filter(player => player.ready && !player.video.seeking)) {
    if (Math.abs(player.position - position) > 1 + page.fps * speed() / 10) player.follow();
    else if (player.position >= episode.length - 1) player.video.pause();
  }
  drawPosition();
}

// Each episode's file calls this.
function showEpisode(contents) {
  const [index, length] = page.episodes[place];
  if (contents.index !== index) return;
  episode = {...contents, length, levels: new Uint16Array(decode(contents.levels).buffer)};
  byId('slider').max = length - 1;
  players.forEach((player, i) => player.load(contents.clips[i]));
  for (const chart of charts) chart.draw();
  seek(0);
}

function openEpisode(next) {
  if (next === place) return;
  rows[place]?.removeAttribute('aria-current');
  place = next;
  const [index] = page.episodes[place], row = rows[place], list = byId('list');
  row.setAttribute('aria-current', 'true');
  const top = row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  list.scrollTop += Math.min(top, 0) + Math.max(top + row.offsetHeight - list.clientHeight, 0);
  byId('title').textContent = `Episode ${index}`;
  byId('mark').checked = marked.has(index);
  episode = null;
  for (const player of players) player.video.pause();
  const embedded = byId(`episode-${index}`);
  if (embedded) return showEpisode(JSON.parse(embedded.textContent));
  const script = add(document.head, 'script');
  script.onload = () => script.remove();
  script.onerror = () => {
    byId('task').textContent = `episodes/${index}.js is missing. The page needs its whole folder.`;
  };
  script.src = `episodes/${index}.js`;
}

const openFromAddress = () =>
  openEpisode(Math.max(page.episodes.findIndex(([index]) => `#${index}` === location.hash), 0));

function stepEpisode(step) {
  let next = place + step;
  while (rows[next]?.hidden) next += step;
  if (!rows[next]) return;
  openEpisode(next);
  location.replace(rows[next].hash);
}

function toggleMark() {
  const [index] = page.episodes[place];
  if (!marked.delete(index)) marked.add(index);
  byId('mark').checked = rows[place].classList.toggle('marked', marked.has(index));
  byId('command').hidden = marked.size === 0;
  byId('command').textContent =
    `sinew dataset edit ${page.path} NEW_DIR --delete='[${[...marked].sort((a, b) => a - b)}]'`;
}

function stepFrames(frames) {
  play(false);
  seek(position + frames);
}

const players = page.cameras.map(camera => new Player(camera));
const across = Math.ceil(Math.sqrt(players.length)) || 1;
byId('cameras').style.cssText = `--across: ${across}; --down: ${Math.ceil(players.length / across)}`;

const charts = page.groups.flatMap(({features, first_curves, labels}) => {
  const colours = features.map(name => name.includes('action') ? 'c1' : 'c0');
  const legend = add(byId('curves'), 'ul', 'legend');
  features.forEach((name, i) => {
    const item = add(legend, 'li', colours[i]);
    add(item, 'i');
    item.append(name);
  });
  return labels.map((label, i) => new Chart(label, first_curves.map(first => first + i), colours));
});

const rows = page.episodes.map(([index, length, task]) => {
  const row = add(byId('list'), 'a');
  row.href = `#${index}`;
  add(row, 'span', '', `${(length / page.fps).toFixed(1)} s`);
  add(row, 'b', '', index);
  add(row, 'small', '', page.tasks[task].slice(0, 200));
  return row;
});

byId('filter').oninput = ({target}) => {
  const word = target.value.trim().toLowerCase();
  const matches = page.tasks.map(task => task.toLowerCase().includes(word));
  page.episodes.forEach(([index, , task], i) => {
    rows[i].hidden = !matches[task] && !String(index).startsWith(word);
  });
};
byId('play').onclick = () => play(!playing);
byId('slider').oninput = ({target}) => seek(Number(target.value));
byId('speed').onchange = () => seek(position);
byId('mark').onchange = toggleMark;
// Nothing would stop a hidden page's videos at the episode's end.
document.onvisibilitychange = () => play(false);
window.onhashchange = openFromAddress;
document.onkeydown = event => {
  const frames = event.shiftKey ? Math.ceil(page.fps) : 1;
  const anywhere = {ArrowUp: () => stepEpisode(-1), ArrowDown: () => stepEpisode(1)};
  const action = (event.target === byId('filter') ? anywhere : {
    ...anywhere, ' ': () => play(!playing), x: toggleMark, X: toggleMark,
    ArrowLeft: () => stepFrames(-frames), ArrowRight: () => stepFrames(frames),
    Home: () => stepFrames(-Infinity), End: () => stepFrames(Infinity),
  })[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
openFromAddress();
requestAnimationFrame(tick);
)js";

}  // namespace sinew::report
