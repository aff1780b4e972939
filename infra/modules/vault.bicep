// The key vault. scripts/deploy creates any missing secret, because a template would overwrite secrets on every run.

param name string
param locationAndTags object
param appPrincipal object
param operators array

var roles = loadJsonContent('../roles.json')
var secretNamesBySetting = { ADMIN_KEY: 'admin-key', SECRETS_KEY: 'secrets-key' }
var assignments = concat(
  [{ principal: appPrincipal, role: roles.keyVaultSecretsUser }],
  map(operators, operator => { principal: operator, role: roles.keyVaultSecretsOfficer })
)

// Earlier API versions retire on 2027-02-27. Bicep 0.29 has no types for this one.
#disable-next-line BCP081
resource vault 'Microsoft.KeyVault/vaults@2026-02-01' = {
  // checkov:skip=CKV_AZURE_109: There is no virtual network to allow, and every request needs an Entra token.
  // checkov:skip=CKV_AZURE_189: The app and scripts/deploy can only use the public endpoint.
  name: name
  location: locationAndTags.location
  tags: locationAndTags.tags
  properties: {
    tenantId: tenant().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    // Without SECRETS_KEY, no stored masterKey can be decrypted.
    enableSoftDelete: true
    enablePurgeProtection: true
  }
}

resource roleAssignments 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for assignment in assignments: {
    name: guid(vault.id, assignment.principal.id, assignment.role)
    scope: vault
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', assignment.role)
      principalId: assignment.principal.id
      principalType: assignment.principal.type
    }
  }
]

output secretNames array = map(items(secretNamesBySetting), entry => entry.value)
output references object = toObject(
  items(secretNamesBySetting),
  entry => entry.key,
  entry => '@Microsoft.KeyVault(VaultName=${name};SecretName=${entry.value})'
)
