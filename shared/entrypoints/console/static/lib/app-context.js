// The context that every page reads: the JSON Schema, the server's limits and the stored documents.

import { createContext } from "preact";
import { useContext } from "preact/hooks";

/**
 * Provides `schema`, `info`, `entries`, `refreshEntries()` and `cacheEntry(entry)`.
 *
 * An entry has a `kind`, a `name`, an `etag`, and either the `document` or an `error` if the server cannot read it.
 */
export const AppContext = createContext(null);
export const useAppContext = () => useContext(AppContext);

export const getEntries = (appContext, kind) => appContext.entries.filter((entry) => entry.kind === kind);
export const getDocumentNames = (appContext, kind) => getEntries(appContext, kind).map(({ name }) => name);
export const findEntry = (appContext, kind, name) => getEntries(appContext, kind).find((entry) => entry.name === name);
