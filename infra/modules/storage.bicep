// A storage account with one container, either for the app's files or for the Functions host.

param name string
param locationAndTags object
param sku string
param container string
param appPrincipal object
param operators array = []
param isHostStorage bool = false

var roles = loadJsonContent('../roles.json')
// The blob trigger needs the first two roles on both accounts. The host keeps its diagnostic events in a table.
var appRoles = concat(
  [roles.storageBlobDataOwner, roles.storageQueueDataContributor],
  isHostStorage ? [roles.storageTableDataContributor] : []
)
var assignments = concat(
  map(appRoles, role => { principal: appPrincipal, role: role }),
  map(operators, operator => { principal: operator, role: roles.storageBlobDataContributor })
)
var softDeletePolicy = isHostStorage ? { enabled: false } : { enabled: true, days: 7 }

resource account 'Microsoft.Storage/storageAccounts@2023-05-01' = {
  // checkov:skip=CKV_AZURE_35: Files are uploaded from any network, and every request needs an Entra token.
  // checkov:skip=CKV_AZURE_206: The app runs in one region. storageSku can replicate the files to another region.
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  kind: 'StorageV2'
  sku: { name: sku }
  properties: {
    allowSharedKeyAccess: false
    allowBlobPublicAccess: false
    defaultToOAuthAuthentication: true
    supportsHttpsTrafficOnly: true
    minimumTlsVersion: 'TLS1_2'
    networkAcls: { defaultAction: 'Allow', bypass: 'AzureServices' }
  }
}

resource blobService 'Microsoft.Storage/storageAccounts/blobServices@2023-05-01' = {
  parent: account
  name: 'default'
  properties: { deleteRetentionPolicy: softDeletePolicy, containerDeleteRetentionPolicy: softDeletePolicy }
}

resource blobContainer 'Microsoft.Storage/storageAccounts/blobServices/containers@2023-05-01' = {
  parent: blobService
  name: container
  properties: { publicAccess: 'None' }
}

resource roleAssignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for assignment in assignments: {
    name: guid(account.id, assignment.principal.id, assignment.role)
    scope: account
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', assignment.role)
      principalId: assignment.principal.id
      principalType: assignment.principal.type
    }
  }
]

output id string = account.id
output endpoints object = account.properties.primaryEndpoints
output containerUrl string = '${account.properties.primaryEndpoints.blob}${container}'
