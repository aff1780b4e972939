// The monitoring workbook, with one panel for each query in workbook/.

param name string
param location string
param tags object
param appInsightsId string
param workspaceId string

var panels = [
  { title: 'Files', visualization: 'table', query: loadTextContent('workbook/files.kql') }
  { title: 'Messages', visualization: 'table', query: loadTextContent('workbook/messages.kql') }
  { title: 'Readings by route', visualization: 'barchart', query: loadTextContent('workbook/readings.kql') }
  { title: 'Cosmos DB source runs', visualization: 'table', query: loadTextContent('workbook/source-runs.kql') }
  {
    title: 'Failed files, and files with rejections'
    visualization: 'table'
    query: loadTextContent('workbook/failures.kql')
  }
  { title: 'Rejections and dead letters', visualization: 'table', query: loadTextContent('workbook/rejections.kql') }
  { title: 'Waiting work', visualization: 'table', query: loadTextContent('workbook/waiting.kql') }
  {
    title: 'Why work waited, and other warnings'
    visualization: 'table'
    query: loadTextContent('workbook/warnings.kql')
  }
  { title: 'Throttled requests', visualization: 'barchart', query: loadTextContent('workbook/throttling.kql') }
  { title: 'Lag, from arrival to delivery', visualization: 'table', query: loadTextContent('workbook/lag.kql') }
  { title: 'Match rate', visualization: 'table', query: loadTextContent('workbook/match-rate.kql') }
  { title: 'Sweeps', visualization: 'barchart', query: loadTextContent('workbook/heartbeat.kql') }
]

var millisecondsPerHour = 3600000

var headerItems = [
  {
    type: 1
    name: 'about'
    content: {
      json: 'A reason can quote your data, so it is not here in full. Run the command under **lookUp** to read it.'
    }
  }
  {
    type: 9
    name: 'parameters'
    content: {
      version: 'KqlParameterItem/1.0'
      style: 'pills'
      parameters: [
        {
          id: guid('TimeRange')
          version: 'KqlParameterItem/1.0'
          name: 'TimeRange'
          label: 'Time range'
          type: 4
          isRequired: true
          value: { durationMs: 24 * millisecondsPerHour }
          typeSettings: {
            allowCustom: true
            selectableValues: map([1, 4, 24, 72, 168], hours => { durationMs: hours * millisecondsPerHour })
          }
        }
      ]
    }
  }
]

var panelItems = [
  for (panel, index) in panels: {
    type: 3
    name: 'panel-${index}'
    content: {
      version: 'KqlItem/1.0'
      title: panel.title
      query: panel.query
      visualization: panel.visualization
      size: 0
      noDataMessage: 'None in this time range.'
      timeContextFromParameter: 'TimeRange'
      queryType: 0
      resourceType: 'microsoft.operationalinsights/workspaces'
      crossComponentResources: [workspaceId]
      gridSettings: { filter: true, rowLimit: 1000 }
    }
  }
]

resource workbook 'Microsoft.Insights/workbooks@2023-06-01' = {
  name: guid(resourceGroup().id, name, 'workbook')
  location: location
  tags: tags
  kind: 'shared'
  properties: {
    displayName: 'Twin Mapper (${name})'
    category: 'workbook'
    sourceId: appInsightsId
    serializedData: string({
      version: 'Notebook/1.0'
      items: concat(headerItems, panelItems)
      fallbackResourceIds: [appInsightsId]
    })
  }
}

output id string = workbook.id
