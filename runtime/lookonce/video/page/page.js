// Asks for the counts and then for each new picture, one round at a time: a slow viewer only gets fewer pictures.
// Names and messages are set as text, never as HTML.
const ROUND_MS = 66;
const query = location.search; // the token, if there is one
const main = document.querySelector("main");
const summary = document.querySelector("#summary");

async function get(path) {
  const answer = await fetch(path + query, { signal: AbortSignal.timeout(10000) });
  if (!answer.ok) throw new Error(answer.statusText);
  return answer;
}

function describe(source) {
  if (!source.up) return source.problem;
  const latency = source.latency_ms === null ? "–" : source.latency_ms.toFixed(0);
  return `${source.fps.toFixed(1)} fps · ${latency} ms · ${source.dropped} dropped`;
}

async function show(source, number) {
  if (!main.children[number]) main.append(document.querySelector("template").content.cloneNode(true));
  const tile = main.children[number];
  tile.classList.toggle("down", !source.up);
  tile.querySelector("strong").textContent = source.name;
  tile.querySelector("span").textContent = describe(source);
  if (!source.up || !source.frames || tile.dataset.frames === String(source.frames)) return;

  const picture = await (await get(`frame/${number}.jpg`)).blob();
  const image = tile.querySelector("img");
  const previous = image.src;
  image.src = URL.createObjectURL(picture);
  image.alt = `${source.name}, with its boxes`;
  tile.dataset.frames = source.frames;
  URL.revokeObjectURL(previous);
}

async function round() {
  const { sources } = await (await get("status")).json();
  while (main.children.length > sources.length) main.lastElementChild.remove();
  summary.textContent = `${sources.filter((source) => source.up).length} of ${sources.length} up`;
  await Promise.allSettled(sources.map(show));
}

async function watch() {
  const started = performance.now();
  let pause = ROUND_MS;
  try {
    if (!document.hidden) await round(); // nothing is drawn for a tab that nobody sees
  } catch {
    summary.textContent = "No answer from lookonce. Trying again…";
    for (const tile of main.children) tile.classList.add("down");
    pause = 1000;
  }
  setTimeout(watch, pause - (performance.now() - started));
}

watch();
