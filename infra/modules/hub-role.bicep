// Assigns one role on one event hub to each of the principals.

@description('The event hub, as NAMESPACE/HUB.')
param hub string
param role string
param principals array

var roles = loadJsonContent('../roles.json')

resource eventHub 'Microsoft.EventHub/namespaces/eventhubs@2024-01-01' existing = {
  name: hub
}

resource roleAssignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principal in principals: {
    name: guid(eventHub.id, principal.id, roles[role])
    scope: eventHub
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles[role])
      principalId: principal.id
      principalType: principal.type
    }
  }
]
