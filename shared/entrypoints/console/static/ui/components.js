// Basic components that all pages use. A `severity` is "success", "warning" or "error"; the default is neutral.

import { useEffect, useId } from "preact/hooks";
import { html } from "./html.js";

/** A page's header and content. Sets the tab's title. `breadcrumb` is the `{ title, href }` of the parent page. */
export function Page({ title, breadcrumb, subtitle, actions, children }) {
  useEffect(() => {
    document.title = `${title} · Twin Mapper`;
  }, [title]);
  return html`
    <header class="page-header">
      <div>
        ${breadcrumb && html`<a class="breadcrumb" href=${breadcrumb.href}>${breadcrumb.title}</a>`}
        <h1>${title}</h1>
        ${subtitle && html`<p class="muted">${subtitle}</p>`}
      </div>
      ${actions && html`<div class="buttons">${actions}</div>`}
    </header>
    ${children}
  `;
}

/** A bordered section. `headerContent` follows the `title` and is omitted if there is no title. */
export function Card({ title, headerContent, children }) {
  const titleId = useId();
  return html`
    <section class="card" aria-labelledby=${title && titleId}>
      ${title && html`<header><h2 id=${titleId}>${title}</h2>${headerContent}</header>`}
      ${children}
    </section>
  `;
}

export const Badge = ({ severity = "", children }) => html`<span class="badge ${severity}">${children}</span>`;

export const Notice = ({ severity = "", title, children }) => html`
  <div class="notice ${severity}" role=${severity === "error" ? "alert" : "status"}>
    ${title && html`<strong>${title}</strong>`}
    ${children}
  </div>
`;

/** The message of `error`, or nothing if there is no error. */
export const ErrorNotice = ({ error, onRetry }) =>
  error &&
  html`
    <${Notice} severity="error">
      <p class="multiline">${error.message}</p>
      ${onRetry && html`<div class="buttons"><button type="button" onClick=${onRetry}>Try again</button></div>`}
    <//>
  `;

export const EmptyState = ({ title, children }) => html`
  <div class="empty-state"><strong>${title}</strong><p>${children}</p></div>
`;

/** The error, loading indicator or content for a `useAsyncData` state. The child is a function of the data. */
export function AsyncContent({ state, children: renderData }) {
  if (state.error) return html`<${ErrorNotice} error=${state.error} onRetry=${state.reload} />`;
  if (state.data === undefined) return html`<p class="loading" role="status">Loading…</p>`;
  return renderData(state.data);
}

/**
 * A table whose container is focusable, so that the keyboard can scroll it.
 *
 * Each of `columns` has a `title`, a `renderCell(row)` function and an optional `className`.
 */
export function Table({ label, columns, rows, compact }) {
  const renderHeader = ({ title, className }) => html`<th scope="col" class=${className}>${title}</th>`;
  const renderRow = (row) => html`
    <tr>${columns.map(({ renderCell, className }) => html`<td class=${className}>${renderCell(row)}</td>`)}</tr>
  `;
  return html`
    <div class="table-container ${compact ? "compact" : ""}" role="group" aria-label=${label} tabindex="0">
      <table aria-label=${label}>
        <thead><tr>${columns.map(renderHeader)}</tr></thead>
        <tbody>${rows.map(renderRow)}</tbody>
      </table>
    </div>
  `;
}

/** A list of `[label, value]` items. Items with a falsy value are omitted. */
export const DescriptionList = ({ items }) => html`
  <dl class="description-list">
    ${items.filter(([, value]) => value).map(([label, value]) => html`<dt>${label}</dt><dd>${value}</dd>`)}
  </dl>
`;

/** A row of large numbers. Each of `items` is `[label, value, severity]`, where `severity` is optional. */
export const Statistics = ({ items }) => html`
  <dl class="statistics">
    ${items.map(([label, value, severity]) => html`<div class=${severity}><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>
`;

/** The buttons for a `usePagination` state. They use `aria-disabled`, because a disabled button loses the focus. */
export const Pagination = ({ state: { pageNumber, goToPrevious, goToNext } }) =>
  (goToPrevious || goToNext) &&
  html`
    <nav class="pagination" aria-label="Pages">
      <button type="button" aria-disabled=${!goToPrevious} onClick=${goToPrevious}>Previous</button>
      <span class="muted" role="status">Page ${pageNumber}</span>
      <button type="button" aria-disabled=${!goToNext} onClick=${goToNext}>Next</button>
    </nav>
  `;

export const Checkbox = ({ checked, onChange, children }) => html`
  <label class="checkbox">
    <input type="checkbox" checked=${checked} onChange=${(event) => onChange(event.target.checked)} />
    ${children}
  </label>
`;

/** A labelled <select>. Each of `options` is `[value, label]`. */
export function Dropdown({ label, value, options, onChange }) {
  const selectId = useId();
  return html`
    <div class="dropdown">
      <label for=${selectId}>${label}</label>
      <select id=${selectId} value=${value} onChange=${(event) => onChange(event.target.value)}>
        ${options.map(([optionValue, optionLabel]) => html`<option value=${optionValue}>${optionLabel}</option>`)}
      </select>
    </div>
  `;
}

/** Wrap `handleSubmit` in an event handler that prevents the browser's own form submission. */
export const createSubmitHandler = (handleSubmit) => (event) => {
  event.preventDefault();
  handleSubmit(event);
};
