// A new Data Explorer cluster.

param name string
param locationAndTags object
param sku string

var isDev = startsWith(sku, 'Dev')
// Dv2 is Standard_D11_v2 to Standard_D14_v2. DSv2 is a separate family.
var isDv2 = contains(toLower(sku), '_d1') && endsWith(sku, '_v2')

resource cluster 'Microsoft.Kusto/clusters@2023-08-15' = {
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  sku: { name: sku, tier: isDev ? 'Basic' : 'Standard', capacity: isDev ? 1 : 2 }
  // The identity lets the cluster read data history without a key.
  identity: { type: 'SystemAssigned' }
  properties: {
    enableStreamingIngest: true
    // Auto-stop would stop the cluster after five idle days, and nothing would restart it.
    enableAutoStop: false
    // Dv2 sizes do not support disk encryption.
    enableDiskEncryption: !isDv2
    // Applies to the cluster's storage accounts, not its VMs, and cannot be changed after creation.
    enableDoubleEncryption: true
    // Setting up data history requires public network access.
    publicNetworkAccess: 'Enabled'
  }
}
