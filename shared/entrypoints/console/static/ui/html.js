// The `html` template tag, which components use instead of JSX so that the console needs no build step.

import htm from "htm";
import { h } from "preact";

export const html = htm.bind(h);
