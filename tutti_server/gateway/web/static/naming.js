// The dialog that asks for a transcript's name, or a speaker's.

import { byId } from "./dom.js";
import { showProblem } from "./problems.js";

const [dialog, field, problem] = ["name-dialog", "name", "name-problem"].map(byId);
let save = null;

/** The dialog stays open until `onSave(name)` has succeeded. An empty name brings back the `placeholder`. */
export function askForName({ title, value = "", placeholder = "", maxLength, onSave }) {
  byId("name-title").textContent = title;
  Object.assign(field, { value, placeholder, maxLength });
  showProblem(problem);
  save = onSave;
  dialog.showModal();
  field.select();
}

/** For `onSave`, when another tab has been there first. */
export const renamedElsewhere = (name) =>
  new Error(`a name was changed elsewhere meanwhile, and this one is now “${name}”. Save again to replace it`);

byId("name-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await save(field.value.trim());
    dialog.close();
  } catch (error) {
    showProblem(problem, error);
  }
});
byId("name-cancel").addEventListener("click", () => dialog.close());
