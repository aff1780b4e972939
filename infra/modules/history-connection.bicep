// The data history connection of a Digital Twins instance, which may be in another resource group.

param twinsName string
param source object
param target object

resource connection 'Microsoft.DigitalTwins/digitalTwinsInstances/timeSeriesDatabaseConnections@2023-01-31' = {
  name: '${twinsName}/twinmapper'
  properties: {
    connectionType: 'AzureDataExplorer'
    eventHubNamespaceResourceId: source.namespaceId
    eventHubEndpointUri: 'sb://${source.host}'
    eventHubEntityPath: source.hub
    eventHubConsumerGroup: '$Default'
    adxResourceId: target.clusterId
    adxEndpointUri: target.uri
    adxDatabaseName: target.database
    adxTableName: target.table
  }
}
