// A new Data Explorer database. It is a separate module, so that its location can be read from the cluster.

param name string
param location string

// With no softDeletePeriod, readings are retained indefinitely.
resource database 'Microsoft.Kusto/clusters/databases@2023-08-15' = {
  name: name
  location: location
  kind: 'ReadWrite'
  properties: { hotCachePeriod: 'P31D' }
}
