// Datasets page: the list of datasets, and the editor for one dataset next to its records.

import { useDraft } from "../form/draft.js";
import { DocumentEditor } from "../form/editor.js";
import { getDefinition } from "../form/schema.js";
import { useAppContext } from "../lib/app-context.js";
import { Badge, Card, EmptyState } from "../ui/components.js";
import { Dialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";
import { DatasetUpload } from "./dataset-upload.js";
import { DocumentList, DocumentPage, DocumentRouter, showDocumentUrl } from "./documents.js";
import { RecordList, useRecords } from "./records.js";

const DEFAULT_DATASET = { kind: "Dataset" };

export const DatasetsPage = ({ name, query }) => html`
  <${DocumentRouter} kind="Dataset" name=${name} query=${query} ListView=${DatasetList} DetailView=${DatasetDetail} />
`;

function DatasetList() {
  const defaultTtl = getDefinition(useAppContext().schema, "Dataset").properties.ttl.default;
  const renderKey = ([name, { primaryKey }]) =>
    html`<${Badge} severity=${primaryKey ? "success" : ""}>${name}${primaryKey && " · primary"}<//> `;
  const columns = [
    {
      title: "Keys",
      renderCell: ({ keys = {} }) => html`<div class="buttons">${Object.entries(keys).map(renderKey)}</div>`,
    },
    { title: "Timestamp", renderCell: ({ timestamp }) => timestamp, className: "code" },
    { title: "Expiration time", renderCell: ({ ttl = defaultTtl }) => ttl },
  ];
  return html`
    <${DocumentList} kind="Dataset" columns=${columns}
      subtitle="Reference data, such as an equipment list, that pipelines add to messages."
      emptyText="Create one, then load a file into it or let a pipeline fill it." />
  `;
}

function DatasetDetail({ entry }) {
  const draft = useDraft(entry, DEFAULT_DATASET);
  return html`
    <${DocumentPage} draft=${draft} deleteWarning="All its records are deleted too.">
      <${DocumentEditor} draft=${draft} onSaved=${showDocumentUrl} />
      <div class="stack side-panel wide">
        ${draft.baseEntry?.document
          ? html`<${RecordsPanel} key=${draft.baseEntry.etag} dataset=${draft.baseEntry.document} />`
          : html`
              <${Card} title="Records">
                <${EmptyState} title="Save the dataset first">Then load a file into it here.<//>
              <//>
            `}
      </div>
    <//>
  `;
}

function RecordsPanel({ dataset }) {
  const { pagination, keyFilter, setKeyFilter } = useRecords(dataset);
  return html`
    <${DatasetUpload} dataset=${dataset} onSettled=${pagination.reload} />
    <${RecordList} dataset=${dataset} pagination=${pagination} keyFilter=${keyFilter} onSearch=${setKeyFilter} />
  `;
}

/** A dialog that creates a dataset without leaving the pipeline editor. */
export function NewDatasetDialog({ onSaved, onClose }) {
  const draft = useDraft(null, DEFAULT_DATASET);
  return html`
    <${Dialog} wide title="New dataset" onClose=${onClose}><${DocumentEditor} draft=${draft} onSaved=${onSaved} /><//>
  `;
}
