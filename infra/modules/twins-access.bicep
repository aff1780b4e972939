// Role assignments on the Digital Twins instance, which may be in another resource group.

param name string
param writers array

var roles = loadJsonContent('../roles.json')

resource twins 'Microsoft.DigitalTwins/digitalTwinsInstances@2023-01-31' existing = {
  name: name
}

resource roleAssignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for writer in writers: {
    name: guid(twins.id, writer.id, roles.digitalTwinsDataOwner)
    scope: twins
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles.digitalTwinsDataOwner)
      principalId: writer.id
      principalType: writer.type
    }
  }
]

output url string = 'https://${twins.properties.hostName}'
output principalId string = twins.?identity.?principalId ?? ''
