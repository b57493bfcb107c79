// Every page works without this script. It keeps a page current, and sends its forms in place.
"use strict";

const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const root = document.documentElement;
if (localStorage.fuseeTheme) root.dataset.theme = localStorage.fuseeTheme;

const OLD_AFTER = 15000; // milliseconds without an update, after which the page says so
let timer, toastTimer, lastClick, newest = 0, updated = Date.now();

// A form's `id` property is its field of that name, if it has one.
const idOf = (node) => node.getAttribute?.("id") ?? null;

// Changes only what differs, so that focus, scrolling and open sections stay as they are.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || idOf(old) !== idOf(fresh)) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh) || old.hasAttribute("data-keep")) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, place) => {
    const id = idOf(child);
    const sameId = id && [...old.children].find((one) => idOf(one) === id);
    if (sameId && sameId !== old.childNodes[place]) old.insertBefore(sameId, old.childNodes[place]);
    const here = old.childNodes[place];
    // A node with an id is kept for its own counterpart, which may come further on.
    if (!here || (!sameId && (id || idOf(here)))) old.insertBefore(child, here ?? null);
    else morph(here, child);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function update(page) {
  const focused = document.activeElement;
  const scrolledUp = all("pre.output").filter(
    (pre) => pre.scrollHeight - pre.scrollTop - pre.clientHeight > 8,
  );
  morph($("main"), page.querySelector("main"));
  document.title = page.title;
  // A row that was moved has lost the focus on the way.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  followOutput(scrolledUp);
  updated = Date.now();
}

function isChoosing() {
  return $("tbody input:checked") || !getSelection().isCollapsed;
}

// While the state is "lost", the stylesheet hides the page's figures behind the notice.
function showState(state, notice = "") {
  const words = { live: "Live", paused: "Paused", lost: "No connection", static: "Static" };
  $("#live").dataset.state = document.body.dataset.state = state;
  $("#live").textContent = words[state];
  if ($("#notice").textContent !== notice) $("#notice").textContent = notice;
}

function showHeld() {
  const isOld = Date.now() - updated > OLD_AFTER;
  showState("paused", isOld ? `Updates are held. This is how things stood at ${$("main").dataset.time}.` : "");
}

function showLost(why) {
  const time = $("main").dataset.time;
  if (!time) return showState("live"); // The page itself is the one that says so.
  showState("lost", `${why} The figures from ${time} are hidden until there are new ones.`);
}

function later(cost = 0) {
  clearTimeout(timer);
  // A page that is dear to make is asked for less often: it never takes over 2% of a core.
  timer = setTimeout(refresh, Math.max($("main").dataset.every * 1000, Math.min(cost * 50, 10000)));
}

async function refresh(forced) {
  if ($("main").dataset.every === "0") return showState("static");
  if (!forced && (document.hidden || sessionStorage.fuseePaused)) {
    showHeld();
    return later();
  }
  const turn = ++newest;
  let cost = 0;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(OLD_AFTER) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== newest) return;
    if (response.status === 401) return location.reload();
    cost = Number(response.headers.get("server-timing")?.split("=")[1]) || 0;
    if (response.status >= 500) {
      // A proxy's own page of error has no such part.
      showLost(page.querySelector("main .empty p")?.textContent ?? "The server does not answer.");
    } else if (forced || !isChoosing()) {
      update(page);
      showState(sessionStorage.fuseePaused ? "paused" : "live");
    } else {
      showHeld();
    }
  } catch {
    if (turn !== newest) return;
    showLost("The server does not answer.");
  }
  later(cost);
}

function followOutput(except = []) {
  for (const pre of all("pre.output")) if (!except.includes(pre)) pre.scrollTop = pre.scrollHeight;
}

function toast(text, failed) {
  Object.assign($("#toast"), { textContent: text, className: failed ? "shown bad" : "shown" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").className = ""), failed ? 12000 : 5000);
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const headers = { accept: "application/json" };
  for (;;) {
    const response = await fetch(action, { method: "POST", body, headers });
    const answer = await response.json();
    const place = form.querySelector(".problem");
    if (place) place.textContent = answer.error ?? "";
    if (answer.error) return place || toast(answer.error, true);
    if (answer.go) {
      sessionStorage.fuseeSaid = answer.message;
      return location.assign(answer.go);
    }
    toast(answer.message);
    if (!answer.again) break;
    for (const [name, value] of Object.entries(answer.again)) body.set(name, value);
  }
  form.reset();
  await refresh(true);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (!form.matches("main form[method=post]")) return;
  event.preventDefault();
  if (form.busy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  form.busy = true;
  await send(form, button).catch(() => toast("The server did not answer.", true));
  form.busy = false;
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "pick-all") for (const box of all("tbody input")) box.checked = target.checked;
  if (target.matches("form[role=search] select")) target.form.requestSubmit();
});

// The second click of two may meet another row, or the button for the run that the first began.
function isSecondClick({ clientX: x, clientY: y, timeStamp: time }) {
  const last = lastClick;
  lastClick = { x, y, time };
  return last && time - last.time < 600 && Math.hypot(x - last.x, y - last.y) < 8;
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("main form[method=post] button") && event.detail && isSecondClick(event)) {
    event.preventDefault();
  } else if (target.id === "live") {
    if (sessionStorage.fuseePaused) delete sessionStorage.fuseePaused;
    else sessionStorage.fuseePaused = "yes";
    refresh();
  } else if (target.id === "theme") {
    const dark = getComputedStyle(root).colorScheme === "dark";
    root.dataset.theme = localStorage.fuseeTheme = dark ? "light" : "dark";
  } else if (target.id === "help") {
    $("#keys").showModal();
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) return;
  const rows = all("main tbody tr").filter((row) => row.querySelector("a"));
  const here = rows.indexOf(target.closest("tr"));
  const commands = {
    "/": () => $("input[type=search]")?.focus(),
    "?": () => $("#keys").showModal(),
    j: () => rows[here + 1]?.querySelector("a").focus(),
    k: () => rows[here - 1]?.querySelector("a").focus(),
    x: () => rows[here]?.querySelector("input[type=checkbox]")?.click(),
  };
  const page = /^[1-9]$/.test(key) && all("header nav a")[key - 1];
  if (page) page.click();
  else if (commands[key]) commands[key]();
  else return;
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());

// The browser may bring a page back from its own cache, as it was when it was left.
addEventListener("pageshow", ({ persisted }) => persisted && refresh(true));

document.addEventListener("DOMContentLoaded", () => {
  if (sessionStorage.fuseeSaid) toast(sessionStorage.fuseeSaid);
  delete sessionStorage.fuseeSaid;
  if ($("main").dataset.every === "0") showState("static");
  else showState(sessionStorage.fuseePaused ? "paused" : "live");
  followOutput();
  const further = $("a[data-search-on]");
  if (further) location.replace(further.href);
  else later();
});
