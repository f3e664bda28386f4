// What both pages share. Text from Python or from a link reaches them only as text nodes.
import "./lab.css";

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text, mood = "", id = "status") {
  Object.assign($(id), { textContent: text, className: mood });
}

// The visitor's work. A browser may refuse to keep it, and then it lasts as long as the tab.
const unsaved = new Map();
export const saved = {
  get(key) {
    try {
      return unsaved.has(key) ? unsaved.get(key) : localStorage.getItem(`minitransformer/${key}`);
    } catch {
      return null;
    }
  },
  set(key, text) {
    try {
      if (text === null) localStorage.removeItem(`minitransformer/${key}`);
      else localStorage.setItem(`minitransformer/${key}`, text);
      unsaved.delete(key);
    } catch {
      unsaved.set(key, text);
    }
    $("unsaved").hidden = !unsaved.size;
  },
};
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

// The rest of the site keeps the theme under this key.
function followTheme() {
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  try {
    if (["dark", "light"].includes(localStorage.theme)) root.dataset.theme = localStorage.theme;
  } catch {}
  $("theme").onclick = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    try {
      localStorage.theme = root.dataset.theme;
    } catch {}
  };
}

// From a folder, a browser lets a page read no file.
export function openPage(start) {
  followTheme();
  if (location.protocol !== "file:") {
    document.querySelector("main").hidden = false;
    return start();
  }
  const site = decodeURIComponent(new URL("..", location).pathname).replace(/^\/(?=\w:)|\/$/g, "");
  $("serve").hidden = false;
  $("serve").querySelector("pre").textContent = `python -m http.server --bind 127.0.0.1 --directory "${site}"`;
  const address = `http://127.0.0.1:8000/lab/${location.pathname.split("/").pop()}${location.hash}`;
  Object.assign($("serve").querySelector("a"), { href: address, textContent: address });
}
