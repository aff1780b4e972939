// Application Insights and its Log Analytics workspace.

param name string
param locationAndTags object
param appPrincipal object

var roles = loadJsonContent('../roles.json')

resource workspace 'Microsoft.OperationalInsights/workspaces@2023-09-01' = {
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  properties: { sku: { name: 'PerGB2018' }, retentionInDays: 30, features: { disableLocalAuth: true } }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: workspace.id, DisableLocalAuth: true }
}

resource metricsPublisherRole 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(insights.id, appPrincipal.id, roles.monitoringMetricsPublisher)
  scope: insights
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles.monitoringMetricsPublisher)
    principalId: appPrincipal.id
    principalType: appPrincipal.type
  }
}

output id string = insights.id
output workspaceId string = workspace.id
@description('The connection string is not a secret, because local authentication is disabled.')
output connectionString string = insights.properties.ConnectionString
