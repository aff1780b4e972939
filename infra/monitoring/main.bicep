// The alerts and the workbook.

@description('The prefix of every resource name.')
param name string
param location string
param tags object

@description('The workbook is listed under this Application Insights resource.')
param appInsightsId string

@description('The Log Analytics workspace of appInsightsId, which every query reads.')
param workspaceId string

@description('The email address that receives the alerts. If it is empty, alerts appear only in the portal.')
param alertEmail string

module alerts 'alerts.bicep' = {
  name: '${name}-alerts'
  params: { name: name, location: location, tags: tags, workspaceId: workspaceId, alertEmail: alertEmail }
}

module workbook 'workbook.bicep' = {
  name: '${name}-workbook'
  params: { name: name, location: location, tags: tags, appInsightsId: appInsightsId, workspaceId: workspaceId }
}

output workbookId string = workbook.outputs.id
