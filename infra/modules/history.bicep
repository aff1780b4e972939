// Data history. Its Data Explorer connection reads with a shared key, and silently receives nothing if keys are
// disabled. It therefore has a separate Event Hubs namespace, and keys stay disabled in the app's namespace.

param name string
param locationAndTags object
param twinsIdSegments array
param twinsPrincipalId string
param target object

var hub = 'history'

module namespace 'namespace.bicep' = {
  name: '${deployment().name}-namespace'
  params: { name: name, locationAndTags: locationAndTags, hubs: [hub], allowSharedKeys: true }
}

module roleAssignments 'hub-role.bicep' = {
  name: '${deployment().name}-access'
  params: {
    hub: '${name}/${hub}'
    role: 'eventHubsDataOwner'
    principals: [{ id: twinsPrincipalId, type: 'ServicePrincipal' }]
  }
  dependsOn: [namespace]
}

module connection 'history-connection.bicep' = {
  name: '${deployment().name}-connection'
  scope: resourceGroup(twinsIdSegments[2], twinsIdSegments[4])
  params: {
    twinsName: twinsIdSegments[8]
    source: { namespaceId: namespace.outputs.id, host: namespace.outputs.host, hub: hub }
    target: target
  }
  dependsOn: [roleAssignments]
}
