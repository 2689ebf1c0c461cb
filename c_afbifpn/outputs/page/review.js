// Names reach the page only through textContent and Option, never as markup.
const $ = (id) => document.getElementById(id);
const { columns, scenes, features: ships } = JSON.parse($("data").textContent);
const COLOURS = {
  unmatched: "#ff7a45", unknown: "#ffd63d", matched: "#58b8ff", fixed: "#c9a0ff", missed: "#5fe0c0",
};
const MEANINGS = {
  unmatched: "No AIS, though others nearby were heard",
  unknown: "The AIS data cannot tell",
  fixed: "In one place for over a month, with no AIS",
};
const CARD = 136, CROP = 120; // pixels, as in the style sheet
const filters = $("filters").elements;
const colour = (ship) => COLOURS[ship.properties.status] ?? COLOURS.unknown;
const detections = ships.filter((ship) => ship.properties.status !== "missed");
let shown = [], selected = null, scene = 0;

// Decisions: one entry in the browser's storage for each ship, so that tabs and reruns share them.

const repeats = new Map();
for (const ship of ships) {
  // A user's own ids may repeat, in this table and in others.
  const key = `c-afbifpn ${ship.properties.id} ${scenes[ship.scene].name} ${ship.properties.time}`;
  repeats.set(key, (repeats.get(key) ?? 0) + 1);
  ship.key = `${key} ${repeats.get(key)}`;
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    $("alert").hidden = false;
  }
}

function loadDecisions() {
  for (const ship of detections) ship.review = ship.properties.review ?? "";
  withStorage((storage) => {
    for (const ship of detections) ship.review = storage.getItem(ship.key) ?? ship.review;
  });
}

function record(ship, review) {
  ship.review = review;
  withStorage((storage) => storage.setItem(ship.key, review));
}

const undone = [];

function decide(ship, review, advance) {
  if (!ship) return;
  const at = shown.indexOf(ship), next = shown[at + 1] ?? ship;
  if (ship.review !== undefined) {
    undone.push([ship, ship.review]);
    record(ship, review);
  }
  refresh(advance || !passes(ship) ? next : ship, at);
}

function undo() {
  if (!undone.length) return;
  const [ship, review] = undone.pop();
  record(ship, review);
  refresh(ship);
}

// The list. Only the cards in sight exist.

function passes(ship) {
  const { score, status, length_m, ais_length_m } = ship.properties;
  const length = length_m ?? ais_length_m;
  const atLeast = (value, { valueAsNumber: limit }) => !limit || value >= limit;
  return atLeast(score, filters.score) && atLeast(length, filters.shortest)
    && (!filters.longest.value || (length !== null && length <= filters.longest.valueAsNumber))
    && (filters[status]?.checked ?? true)
    && ["all", ship.review].includes(filters.review.value);
}

function refresh(wanted = selected, fallback = 0) {
  const key = filters.sort.value.replace("-", ""), sign = key === filters.sort.value ? 1 : -1;
  const value = ({ properties: p }) =>
    key === "status" ? Object.keys(COLOURS).indexOf(p.status) : p[key] ?? sign * Infinity;
  shown = ships.filter(passes).sort((a, b) => sign * (value(a) - value(b)) || 0);
  const count = (review) => detections.filter((ship) => ship.review === review).length;
  $("progress").textContent =
    `${count("accepted")} accepted, ${count("rejected")} rejected, ${count("")} undecided`;
  $("shown").textContent = `${shown.length} of ${ships.length} shown`;
  $("empty").hidden = shown.length > 0;
  $("cards").style.height = `${shown.length * CARD}px`;
  select(shown.includes(wanted) ? wanted : shown[Math.min(fallback, shown.length - 1)]);
}

function select(ship) {
  selected = ship;
  if (ship) {
    const list = $("list"), top = shown.indexOf(ship) * CARD;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + 2 * CARD - list.clientHeight));
    if (ship.scene !== scene) showScene(ship.scene);
    const [x, y] = onScreen(middle(ship));
    if (x < 20 || y < 20 || x > map.clientWidth - 20 || y > map.clientHeight - 20) {
      [view.x, view.y] = middle(ship);
    }
  }
  drawList();
  drawMap();
}

const cards = new Map();

function drawList() {
  const first = Math.max(Math.floor($("list").scrollTop / CARD) - 2, 0);
  const near = shown.slice(first, first + Math.ceil($("list").clientHeight / CARD) + 5);
  for (const [ship, card] of cards) {
    if (!near.includes(ship) && cards.delete(ship)) card.remove();
  }
  near.forEach((ship, i) => {
    if (!cards.has(ship)) cards.set(ship, makeCard(ship));
    const card = cards.get(ship), there = $("cards").children[i];
    if (card !== there) $("cards").insertBefore(card, there ?? null);
    card.style.top = `${(first + i) * CARD}px`;
    card.ariaCurrent = ship === selected;
    card.dataset.review = ship.review;
    for (const button of card.querySelectorAll("button")) {
      button.ariaPressed = button.value === ship.review;
    }
  });
}

function makeCard(ship) {
  const card = $("card").content.firstElementChild.cloneNode(true), p = ship.properties;
  const part = (name) => card.querySelector(name);
  const fact = (before, value, digits, after = "") =>
    value == null ? "" : before + value.toFixed(digits) + after;
  const say = (name, ...facts) => {
    part(name).textContent = part(name).title = facts.filter(Boolean).join(" · ");
  };
  say(".status", p.status);
  say(".name", p.ais_name ?? (p.mmsi ? "" : p.class !== "ship" && p.class), !p.mmsi && p.id);
  say(".measures", p.status === "missed" && "Heard on AIS, not found by the radar",
    fact("score ", p.score, 2), fact("length ", p.length_m, 0, " m"),
    fact("heading ", p.heading_deg, 0, "°"));
  say(".ais", MEANINGS[p.status], fact("MMSI ", p.mmsi, 0), fact("", p.ais_length_m, 0, " m long"),
    fact("", p.ais_distance_m, 0, " m away"));
  say(".place", fact("", p.lat, 4, fact(", ", p.lon, 4)), fact("", p.shore_km, 1, " km from shore"));
  part(".status").style.color = part(".crop").style.color = colour(ship);
  part(".choices").hidden = ship.review === undefined;
  part(".crop").hidden = !ship.crop;
  if (ship.crop) {
    const [x0, y0, x1, y1] = ship.window, factor = CROP / Math.max(x1 - x0, y1 - y0);
    const place = (element, [left, top, right, bottom]) => Object.assign(element.style, {
      left: `${(left - x0) * factor}px`, width: `${(right - left) * factor}px`,
      top: `${(top - y0) * factor}px`, height: `${(bottom - top) * factor}px`,
    });
    part("img").src = ship.crop;
    place(part("img"), ship.window);
    place(part("i"), ship.box);
  }
  card.dataset.id = p.id;
  card.onclick = ({ target }) => {
    if (target.value) decide(ship, target.value === ship.review ? "" : target.value);
    else select(ship);
  };
  card.ondblclick = ({ target }) => target.value || zoomToShip();
  return card;
}

// The map. `view` has the scene's pixel at its middle, and the screen's pixels to one of those.

const map = $("map"), pen = map.getContext("2d"), view = { x: 0, y: 0, scale: 1, whole: 1 };
const middle = ({ box }) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
const onScreen = ([x, y]) => [
  (x - view.x) * view.scale + map.clientWidth / 2, (y - view.y) * view.scale + map.clientHeight / 2,
];
const pictures = new Map();

function paint(address, [x0, y0, x1, y1]) {
  if (!pictures.has(address)) {
    pictures.set(address, Object.assign(new Image(), { src: address, onload: drawMap }));
  }
  if (pictures.get(address).complete) {
    const size = [(x1 - x0) * view.scale, (y1 - y0) * view.scale];
    pen.drawImage(pictures.get(address), ...onScreen([x0, y0]), ...size);
  }
}

function showScene(number) {
  $("scene").value = scene = number;
  pictures.clear();
  const { size } = scenes[scene] ?? {};
  const points = size ? [[0, 0], size] : ships.filter((s) => s.scene === scene).map(middle);
  const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
    [Math.min, Math.max].map((pick) => points.reduce((a, p) => pick(a, p[axis]), points[0]?.[axis])));
  view.scale = view.whole = (size ? 0.98 : 0.85) * Math.min(
    map.clientWidth / Math.max(right - left, 50), map.clientHeight / Math.max(bottom - top, 50));
  [view.x, view.y] = [(left + right) / 2, (top + bottom) / 2];
  drawMap();
}

function zoom(factor, x = map.clientWidth / 2, y = map.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, view.whole / 2), 24);
  view.x += (x - map.clientWidth / 2) * (1 / view.scale - 1 / scale);
  view.y += (y - map.clientHeight / 2) * (1 / view.scale - 1 / scale);
  view.scale = scale;
  drawMap();
}

function zoomToShip() {
  if (!selected) return;
  if (selected.scene !== scene) showScene(selected.scene);
  const [x0, y0, x1, y1] = selected.box;
  [view.x, view.y] = middle(selected);
  view.scale = Math.min(map.clientHeight / 4 / Math.max(x1 - x0, y1 - y0), 5);
  drawMap();
}

let pending = 0;

function drawMap() {
  cancelAnimationFrame(pending);
  pending = requestAnimationFrame(() => {
    const { clientWidth: width, clientHeight: height } = map, { picture, size } = scenes[scene] ?? {};
    [map.width, map.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    if (picture) paint(picture, [0, 0, ...size]);
    const inSight = shown.filter((ship) => {
      const [x, y] = [middle(ship)[0] - view.x, middle(ship)[1] - view.y].map((d) => d * view.scale);
      return ship.scene === scene && Math.abs(x) < width / 2 + 200 && Math.abs(y) < height / 2 + 200;
    });
    // The overview of a large scene is coarse, so close up each ship gets its own crop.
    if (picture && pictures.get(picture).width < size[0] && view.scale > 0.5 && inSight.length < 300) {
      for (const ship of inSight) if (ship.crop) paint(ship.crop, ship.window);
    }
    for (const ship of inSight) drawShip(ship, inSight.length > 1000 ? 1.5 : 4);
    drawCompass(height);
    map.toggleAttribute("data-drawn", !picture || pictures.get(picture).complete);
  });
}

function drawShip(ship, least) {
  const [x, y] = onScreen(middle(ship)), [x0, y0, x1, y1] = ship.box;
  const [across, down] = [x1 - x0, y1 - y0].map((side) => side * view.scale / 2 + least);
  pen.strokeStyle = colour(ship);
  pen.lineWidth = least > 2 ? 1.5 : 1;
  pen.globalAlpha = ship.review === "rejected" ? 0.5 : 1;
  pen.beginPath();
  if (ship.review === undefined) pen.arc(x, y, 1.5 * least, 0, 7);
  else pen.rect(x - across, y - down, 2 * across, 2 * down);
  if (ship.review === "rejected") {
    pen.moveTo(x - across, y - down);
    pen.lineTo(x + across, y + down);
  }
  pen.stroke();
  pen.globalAlpha = 1;
  if (ship.review === "accepted") {
    pen.fillStyle = "#4cd97b";
    pen.fillRect(x + across - 3, y - down - 3, 6, 6);
  }
  if (ship === selected) {
    [pen.strokeStyle, pen.lineWidth] = ["#fff", 2];
    pen.beginPath();
    pen.arc(x, y, Math.hypot(across, down) + 7, 0, 7);
    pen.stroke();
  }
}

function drawCompass(height) {
  const { metres, north } = scenes[scene] ?? {};
  if (!metres) return;
  const most = 130 * metres / view.scale, power = 10 ** Math.floor(Math.log10(most));
  const length = power * [5, 2, 1].find((step) => step * power <= most);
  pen.fillStyle = "#000b";
  pen.fillRect(10, height - 46, 200, 36);
  pen.fillStyle = "#fff";
  pen.font = "12px system-ui, sans-serif";
  pen.fillRect(20, height - 21, length / metres * view.scale, 3);
  pen.fillText(length < 1000 ? `${length} m` : `${length / 1000} km`, 20, height - 27);
  if (!north) return;
  pen.fillText("N", 165, height - 24);
  pen.translate(190, height - 28);
  pen.rotate(Math.atan2(north[0], -north[1]));
  pen.fill(new Path2D("M0 -12 L6 10 L0 5 L-6 10 Z"));
}

let dragged = 0;
map.onpointerdown = (event) => {
  map.setPointerCapture(event.pointerId);
  dragged = 0;
};
map.onpointermove = ({ pointerId, movementX, movementY }) => {
  if (!map.hasPointerCapture(pointerId)) return;
  view.x -= movementX / view.scale;
  view.y -= movementY / view.scale;
  dragged += Math.hypot(movementX, movementY);
  drawMap();
};
map.onclick = ({ offsetX, offsetY }) => {
  const away = (ship) => Math.hypot(...onScreen(middle(ship)).map((v, i) => v - [offsetX, offsetY][i]));
  const reach = ({ box }) => 14 + Math.hypot(box[2] - box[0], box[3] - box[1]) * view.scale / 2;
  const hits = shown.filter((ship) => ship.scene === scene && away(ship) < reach(ship));
  if (dragged < 4 && hits.length) select(hits.sort((a, b) => away(a) - away(b))[0]);
};
map.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / (event.deltaMode ? 12 : 400)), event.offsetX, event.offsetY);
};

// Saving

const stem = (name) => name.replace(/\.[^.]*$/, "");
const pageName = stem(decodeURIComponent(location.pathname.split("/").pop()));
const reviewed = (ship) => ({ ...ship.properties, review: ship.review ?? "" });

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

// Missed ships have no outline, and are no labels. Degrees and pixels cannot share a file.
$("save").onclick = () => {
  for (const [placed, own] of Map.groupBy(scenes, (one) => one.placed)) {
    const features = detections.filter((ship) => scenes[ship.scene].placed === placed).map((ship) => ({
      type: "Feature",
      geometry: ship.geometry,
      properties: { ...reviewed(ship), image: scenes[ship.scene].name, path: ship.properties.image },
    }));
    for (const { area, name } of own.filter((one) => one.area)) {
      features.push({ type: "Feature", geometry: area, properties: { class: "area", image: name } });
    }
    const mixed = own.length < scenes.length && !placed;
    const name = (own.length === 1 && stem(own[0].name)) || pageName + (mixed ? ".pixels" : "");
    const content = { type: "FeatureCollection", ...(!placed && { coordinates: "pixels" }), features };
    download(`${name}.review.geojson`, JSON.stringify(content));
  }
};

$("save-list").onclick = () => {
  const names = [...new Set([...columns, "review"])];
  const cell = (value) => typeof value !== "string" ? value ?? ""
    : `"${/^\s*[=+\-@]/.test(value) && isNaN(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
  const kept = shown.filter((ship) => ship.review !== "rejected").map(reviewed);
  const rows = [names, ...kept.map((row) => names.map((name) => row[name]))];
  download(`${pageName}.list.csv`, rows.map((row) => `${row.map(cell).join(",")}\r\n`).join(""));
};

// Controls

const step = (by) => select(shown[shown.indexOf(selected) + by] ?? selected);
const KEYS = {
  a: () => decide(selected, "accepted", true),
  r: () => decide(selected, "rejected", true),
  u: undo,
  z: zoomToShip,
  f: () => showScene(scene),
  arrowdown: () => step(1),
  arrowup: () => step(-1),
  "+": () => zoom(1.6),
  "-": () => zoom(1 / 1.6),
};
document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), inField = event.target.matches("select, [type=number]");
  if (!KEYS[key] || event.ctrlKey || event.metaKey || event.altKey) return;
  if (inField && key.length > 1) return; // There the arrows change the field.
  event.preventDefault();
  if (inField) $("list").focus();
  KEYS[key]();
};
[$("zoom-in").onclick, $("zoom-out").onclick, $("fit").onclick] = [KEYS["+"], KEYS["-"], KEYS.f];

const byStatus = Object.groupBy(ships, (ship) => ship.properties.status);
for (const status of Object.keys(COLOURS).filter((name) => byStatus[name])) {
  const label = $("statuses").appendChild(document.createElement("label"));
  const box = Object.assign(document.createElement("input"), { type: "checkbox", name: status });
  box.checked = true;
  label.append(box, `${status} ${byStatus[status].length}`);
  label.style.color = COLOURS[status];
}
scenes.forEach(({ image, time }, i) => {
  const when = time && `${time.slice(0, 16).replace("T", " ")} UTC`;
  const title = scenes.length > 1 ? image : scenes[i].name;
  $("scene").add(new Option([title || "Table", when].filter(Boolean).join(" · "), i));
});
$("scene").onchange = ({ target }) => {
  showScene(Number(target.value));
  select(shown.find((ship) => ship.scene === scene));
};
$("filters").oninput = () => refresh(null);
$("filters").onsubmit = (event) => event.preventDefault();
$("list").onscroll = drawList;
onstorage = () => {
  loadDecisions();
  refresh();
};
onresize = () => select(selected);

document.title = `${pageName}: ship review`;
loadDecisions();
showScene(0);
refresh();
