"use strict";
// Names reach the page through textContent and title only, so they stay text.
const VIDEOS_PER_PAGE = 20;
const CORRECT = 0;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { truth, found } = data; // columns; detections are best first

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const tiouColour = (place) => `hsl(${215 - (200 * place) / Math.max(1, data.tious.length - 1)} 70% 42%)`;

function drawCurves(button) {
  const label = Number(button.dataset.label);
  const curves = label < 0 ? data.curves : [data.curves[label]];
  document.querySelector(".chosen")?.classList.remove("chosen");
  button.classList.add("chosen");
  byId("curve-name").textContent = button.textContent;
  [...byId("curves").children].forEach((line, place) => {
    const mean = (recall) => curves.reduce((sum, own) => sum + own[place][recall], 0) / curves.length;
    const points = curves[0][place].map((_, recall) => `${4 * recall},${200 - 2 * mean(recall)}`);
    line.setAttribute("points", points.join(" "));
    line.style.stroke = tiouColour(place);
  });
}

const videos = data.videos.map(([id, seconds, url]) => ({ id, seconds: seconds ?? 0, url, truths: [], detections: [] }));
for (const [columns, list] of [[truth, "truths"], [found, "detections"]]) {
  columns.video.forEach((place, row) => {
    videos[place][list].push(row);
    videos[place].seconds = Math.max(videos[place].seconds, columns.end[row]);
  });
}

// The slider moves through ranks, which spread evenly wherever the scores lie.
const keptCount = () => found.score.length - Number(byId("slider").value);
const isMissed = (row, kept) => truth.takenBy[row] < 0 || truth.takenBy[row] >= kept;
let page = 0;

function redraw() {
  const kept = keptCount();
  let correct = 0;
  for (const video of videos) {
    video.missed = video.truths.filter((row) => isMissed(row, kept)).length;
    video.wrong = video.detections.filter((row) => row < kept && found.kind[row] !== CORRECT).length;
    correct += video.truths.length - video.missed;
  }
  const percent = (share) => `${(100 * (share || 0)).toFixed(1)}%`;
  byId("threshold").textContent = kept ? found.score[kept - 1].toFixed(3) : "∞";
  byId("counts").textContent =
    `${kept} detections, precision ${percent(correct / kept)}, recall ${percent(correct / truth.video.length)}`;

  const text = byId("filter").value.toLowerCase();
  const isNamed = data.classes.map((name) => name.toLowerCase().includes(text));
  const listed = videos
    .filter((video) => video.id.toLowerCase().includes(text) || video.truths.some((row) => isNamed[truth.label[row]]))
    .sort((a, b) => b.missed + b.wrong - a.missed - a.wrong);
  const pages = Math.max(1, Math.ceil(listed.length / VIDEOS_PER_PAGE));
  page = Math.min(page, pages - 1);
  byId("page").textContent = `${page + 1} of ${pages}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  const onPage = listed.slice(page * VIDEOS_PER_PAGE, (page + 1) * VIDEOS_PER_PAGE);
  byId("timelines").replaceChildren(...onPage.map((video) => timeline(video, kept)));
}

function timeline(video, kept) {
  const article = element("article", video.url ? "playable" : "");
  const heading = element("h3", "", video.id);
  heading.append(element("span", "hint", `${video.seconds.toFixed(1)} s, ${video.missed} missed, ${video.wrong} false`));
  article.append(heading);
  const tracks = new Map();

  function mark(columns, row, className, verdict) {
    const label = columns.label[row], start = columns.start[row], end = columns.end[row];
    if (!tracks.has(label)) {
      const lane = element("div", "lane"), track = element("div", "track");
      track.onclick = (event) =>
        play(video, Number(event.target.dataset.start ?? (event.offsetX / track.clientWidth) * video.seconds));
      lane.append(element("span", "hint", data.classes[label]), track);
      article.append(lane);
      tracks.set(label, track);
    }
    const bar = element("i", className);
    bar.style.left = `${(100 * start) / video.seconds}%`;
    bar.style.width = `${(100 * (end - start)) / video.seconds}%`;
    bar.title = `${data.classes[label]}, ${start} to ${end} s: ${verdict}`;
    bar.dataset.start = start;
    tracks.get(label).append(bar);
  }

  for (const row of video.truths) {
    isMissed(row, kept) ? mark(truth, row, "truth missed", "missed") : mark(truth, row, "truth", "found");
  }
  for (const row of video.detections.filter((own) => own < kept).reverse()) { // The best lie on top.
    mark(found, row, `kind-${found.kind[row]}`, `${data.kinds[found.kind[row]]}, score ${found.score[row]}`);
  }
  return article;
}

const player = document.querySelector("video");

function play(video, seconds) {
  if (!video.url) return;
  byId("player").hidden = false;
  byId("playing").textContent = video.id;
  const start = () => {
    player.currentTime = Math.max(0, seconds);
    player.play().catch(() => {}); // A later click has interrupted it.
  };
  player.onloadedmetadata = start;
  player.onerror = () => (byId("playing").textContent = `${video.id} has moved, or this browser cannot play its format.`);
  if (player.getAttribute("src") === video.url && player.readyState) start();
  else player.src = video.url;
}

data.tious.forEach((tiou, place) => {
  const swatch = element("i");
  swatch.style.background = tiouColour(place);
  byId("curve-legend").append(swatch, String(tiou));
});
const classButtons = document.querySelectorAll("#classes button");
classButtons.forEach((button) => (button.onclick = () => drawCurves(button)));
byId("slider").max = found.score.length;
byId("slider").value = found.score.length - data.confident;
byId("slider").oninput = redraw;
byId("filter").oninput = () => { page = 0; redraw(); };
byId("previous").onclick = () => { page -= 1; redraw(); };
byId("next").onclick = () => { page += 1; redraw(); };
byId("close").onclick = () => { player.pause(); byId("player").hidden = true; };
drawCurves(classButtons[0]);
redraw();
