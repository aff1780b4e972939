// The app's event hubs and their role assignments.

param name string
param locationAndTags object
param outputHubs array
param partitions int
param appPrincipal object
param operators array

var telemetryHubName = 'telemetry'
var deviceHubName = 'devices'
var assignments = concat(
  [
    { hub: telemetryHubName, role: 'eventHubsDataReceiver', principals: [appPrincipal] }
    { hub: deviceHubName, role: 'eventHubsDataReceiver', principals: [appPrincipal] }
    // IoT Hub routes with the app's identity.
    { hub: deviceHubName, role: 'eventHubsDataSender', principals: [appPrincipal] }
    { hub: telemetryHubName, role: 'eventHubsDataSender', principals: operators }
  ],
  map(outputHubs, hub => { hub: hub, role: 'eventHubsDataSender', principals: concat([appPrincipal], operators) })
)

module namespace 'namespace.bicep' = {
  name: '${deployment().name}-namespace'
  params: {
    name: name
    locationAndTags: locationAndTags
    hubs: union([telemetryHubName, deviceHubName], outputHubs)
    partitions: partitions
  }
}

module roleAssignments 'hub-role.bicep' = [
  for (assignment, index) in assignments: {
    name: '${deployment().name}-access-${index}'
    params: { hub: '${name}/${assignment.hub}', role: assignment.role, principals: assignment.principals }
    dependsOn: [namespace]
  }
]

output host string = namespace.outputs.host
output telemetryHubName string = telemetryHubName
output deviceHubName string = deviceHubName
