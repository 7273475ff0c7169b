// Run from the repository's root, so that the page and the samples are linted too.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/node.js", "**/*.mjs"], languageOptions: { globals: globals.node } },
  { files: ["**/capture.js"], languageOptions: { globals: globals.audioWorklet } },
];
