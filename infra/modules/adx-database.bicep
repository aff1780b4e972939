// The Data Explorer database, new or existing, and its role assignments.

param clusterName string
param name string
param shouldCreate bool
param appPrincipal object
param operators array
@description('The principal id of the Digital Twins instance if data history is connected, or else empty.')
param historyPrincipalId string

resource cluster 'Microsoft.Kusto/clusters@2023-08-15' existing = {
  name: clusterName
}

module newDatabase 'adx-new-database.bicep' = if (shouldCreate) {
  name: '${deployment().name}-new'
  params: { name: '${clusterName}/${name}', location: cluster.location }
}

module roleAssignments 'adx-database-access.bicep' = {
  name: '${deployment().name}-access'
  params: {
    clusterName: clusterName
    databaseName: name
    appPrincipal: appPrincipal
    operators: operators
    historyPrincipalId: historyPrincipalId
  }
  dependsOn: [newDatabase]
}

output uri string = cluster.properties.uri
output name string = name
