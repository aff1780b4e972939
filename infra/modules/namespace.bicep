// An Event Hubs namespace and its event hubs.

param name string
param locationAndTags object
param hubs array
param partitions int = 4
param allowSharedKeys bool = false

// The Standard tier allows 1 MB events, and seven days of retention in which to recover from an outage.
resource namespace 'Microsoft.EventHub/namespaces@2024-01-01' = {
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  sku: { name: 'Standard', tier: 'Standard', capacity: 1 }
  properties: {
    disableLocalAuth: !allowSharedKeys
    minimumTlsVersion: '1.2'
    isAutoInflateEnabled: true
    maximumThroughputUnits: 4
  }
}

// Each hub has one reader, which uses the consumer group $Default.
resource hub 'Microsoft.EventHub/namespaces/eventhubs@2024-01-01' = [
  for hubName in hubs: {
    parent: namespace
    name: hubName
    properties: { partitionCount: partitions, messageRetentionInDays: 7 }
  }
]

output id string = namespace.id
// The endpoint is https://HOST:443/.
output host string = split(split(namespace.properties.serviceBusEndpoint, '/')[2], ':')[0]
