// The form that corrects one line, in that line's place.

import { fromTemplate, setText } from "./dom.js";
import { behind, isCorrected } from "./lines.js";
import { showProblem } from "./problems.js";

export class Editor {
  #form = fromTemplate("editor-template");
  #lines;
  #correct;
  /** The line as the visitor has seen it: `entry`, `run` and `index`. */
  #seen;
  #saving = false;

  /**
   * `speakers` has the number and the label of each choice. `correct(entry, change)` stores a change and redraws the
   * entry. If that has changed meanwhile, it only redraws it, and throws `conflict`.
   */
  constructor(line, lines, { speakers, correct }) {
    [this.#lines, this.#correct] = [lines, correct];
    const { text, speaker } = this.#form.elements;
    this.#see(line);
    text.value = this.#seen.run.text;
    speaker.append(...speakers.map(([number = "", label]) => new Option(label, number)));
    speaker.value = this.#seen.run.speaker ?? "";
    line.classList.add("editing");
    line.after(this.#form);
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#save(this.#change);
    });
    this.#form.addEventListener("keydown", (event) => {
      // Enter and Escape also end the choice of a Chinese or Japanese word.
      if (event.isComposing || event.keyCode === 229) return;
      if (event.key === "Escape") this.close();
      if (event.key !== "Enter" || event.shiftKey || event.target !== text) return;
      event.preventDefault();
      this.#form.requestSubmit();
    });
    text.addEventListener("input", () => this.#fit());
    this.#form.querySelector(".restore").addEventListener("click", () => this.#save({ restore: true }));
    this.#form.querySelector(".discard").addEventListener("click", () => this.close());
    this.#fit();
    text.focus({ preventScroll: true });
    this.#form.scrollIntoView({ block: "nearest" });
  }

  /** Whether any editor on the page holds what is not saved. */
  static get unsaved() {
    return [...document.querySelectorAll(".editor")].some((form) => form.dataset.changed === "true");
  }

  get isOpen() {
    return this.#form.isConnected;
  }

  select(from, to) {
    this.#form.elements.text.setSelectionRange(from, to);
  }

  /** Save what was typed, as when another line is opened. Resolves to whether the editor has closed. */
  async finish() {
    await this.#save(this.#change);
    return !this.isOpen;
  }

  close() {
    const line = this.#line;
    line?.classList.remove("editing");
    if (this.#form.contains(document.activeElement)) line?.querySelector(".edit").focus({ preventScroll: true });
    this.#form.remove();
  }

  get #line() {
    const nodes = this.#lines.nodesOf(this.#seen.entry);
    return nodes[this.#seen.index] ?? nodes.at(-1);
  }

  /** Null if there is none. */
  get #change() {
    const [{ text, speaker }, { run }] = [this.#form.elements, this.#seen];
    const change = {};
    if (text.value.trim() !== run.text) change.text = text.value;
    if (speaker.value && Number(speaker.value) !== run.speaker) change.speaker = Number(speaker.value);
    return Object.keys(change).length ? { ...change, words: run.range } : null;
  }

  #see(line) {
    const { entry } = (this.#seen = behind.get(line));
    this.#form.querySelector(".original").hidden = !isCorrected(entry);
    setText(this.#form.querySelector("q"), entry.original_text ?? "");
  }

  #fit() {
    const { text } = this.#form.elements;
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight + 2}px`;
    this.#form.dataset.changed = Boolean(this.#change);
  }

  async #save(change) {
    if (this.#saving) return;
    this.#saving = true;
    try {
      if (change) await this.#correct(this.#seen.entry, change);
      this.close();
    } catch (error) {
      const notice = this.#form.querySelector(".notice");
      if (error.code !== "conflict" || !this.#line) return showProblem(notice, error);
      this.#see(this.#line);
      showProblem(notice, new Error(`this line was changed elsewhere meanwhile, and now reads “${this.#seen.run.text}”. Save again to replace that`));
    } finally {
      this.#saving = false;
    }
  }
}
