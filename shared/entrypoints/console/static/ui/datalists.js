// Autocomplete lists for text inputs. An input still accepts values that are not listed.

import { useMemo } from "preact/hooks";
import { html } from "./html.js";

export const TIME_ZONE_DATALIST_ID = "time-zones";

export const Datalist = ({ id, values }) => html`
  <datalist id=${id}>${values.map((value) => html`<option value=${value} />`)}</datalist>
`;

export const TimeZoneDatalist = () =>
  useMemo(
    () => html`<${Datalist} id=${TIME_ZONE_DATALIST_ID} values=${["UTC", ...Intl.supportedValuesOf("timeZone")]} />`,
    [],
  );
