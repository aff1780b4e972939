// A new IoT Hub. It routes to the app's event hub, because the built-in endpoint can only be read with a key.

param name string
param locationAndTags object
param units int
param identityId string
param namespaceHost string
param hub string
param operators array

var roles = loadJsonContent('../roles.json')

resource iotHub 'Microsoft.Devices/IotHubs@2023-06-30' = {
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  sku: { name: 'S1', capacity: units }
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identityId}': {} } }
  properties: {
    // Only the hub's shared access keys are disabled. Device and module keys stay enabled.
    disableLocalAuth: true
    disableDeviceSAS: false
    disableModuleSAS: false
    routing: {
      endpoints: {
        eventHubs: [
          {
            name: 'twinmapper'
            authenticationType: 'identityBased'
            identity: { userAssignedIdentity: identityId }
            endpointUri: 'sb://${namespaceHost}'
            entityPath: hub
            subscriptionId: subscription().subscriptionId
            resourceGroup: resourceGroup().name
          }
        ]
      }
      routes: [
        { name: 'twinmapper', source: 'DeviceMessages', condition: 'true', endpointNames: ['twinmapper'], isEnabled: true }
      ]
      fallbackRoute: { source: 'DeviceMessages', condition: 'true', endpointNames: ['events'], isEnabled: true }
    }
  }
}

resource operatorRoles 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for operator in operators: {
    name: guid(iotHub.id, operator.id, roles.iotHubDataContributor)
    scope: iotHub
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles.iotHubDataContributor)
      principalId: operator.id
      principalType: operator.type
    }
  }
]
