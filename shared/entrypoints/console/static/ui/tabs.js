// Tab list with keyboard navigation, for the document editor and the file preview.

import { useId } from "preact/hooks";
import { html } from "./html.js";

/** A tab list and its panel. `tabs` maps each tab's name to its label. `children` are the content of `selectedTab`. */
export function Tabs({ label, tabs, selectedTab, onSelect, children }) {
  const panelId = useId();
  const tabNames = Object.keys(tabs);

  function handleKeyDown(event) {
    const focusedIndex = [...event.currentTarget.children].indexOf(event.target);
    const requestedIndex = { ArrowLeft: focusedIndex - 1, ArrowRight: focusedIndex + 1, Home: 0, End: -1 }[event.key];
    if (requestedIndex === undefined) return;
    event.preventDefault();
    const wrappedIndex = (requestedIndex + tabNames.length) % tabNames.length;
    event.currentTarget.children[wrappedIndex].focus();
    onSelect(tabNames[wrappedIndex]);
  }

  const renderTab = (name) => html`
    <button type="button" role="tab" id="${panelId}-${name}" aria-controls=${panelId}
      aria-selected=${name === selectedTab} tabindex=${name === selectedTab ? 0 : -1} onClick=${() => onSelect(name)}>
      ${tabs[name]}
    </button>
  `;
  return html`
    <div class="tabs" role="tablist" aria-label=${label} onKeyDown=${handleKeyDown}>${tabNames.map(renderTab)}</div>
    <div class="stack" role="tabpanel" id=${panelId} aria-labelledby="${panelId}-${selectedTab}">${children}</div>
  `;
}
