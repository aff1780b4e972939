// The Event Grid subscription that notifies the app of new files. It is deployed after the code, because the webhook
// key exists only once a blob trigger has run.

param appName string
param topicName string
param container string

var functionName = 'ingest_file'

resource site 'Microsoft.Web/sites@2023-12-01' existing = {
  name: appName
}

// The template reads the key itself, so that the key never leaves Azure.
var webhookKey = listKeys('${site.id}/host/default', '2023-12-01').systemKeys.blobs_extension
var webhookUrl = 'https://${site.properties.defaultHostName}/runtime/webhooks/blobs'

// Dead-lettering is unnecessary, because the sweep finds any file whose event was lost.
resource subscription 'Microsoft.EventGrid/systemTopics/eventSubscriptions@2022-06-15' = {
  name: '${topicName}/new-files'
  properties: {
    eventDeliverySchema: 'EventGridSchema'
    destination: {
      endpointType: 'WebHook'
      properties: {
        endpointUrl: '${webhookUrl}?functionName=Host.Functions.${functionName}&code=${uriComponent(webhookKey)}'
      }
    }
    filter: {
      includedEventTypes: ['Microsoft.Storage.BlobCreated']
      subjectBeginsWith: '/blobServices/default/containers/${container}/blobs/in/'
      isSubjectCaseSensitive: true
      advancedFilters: [
        { key: 'data.api', operatorType: 'StringIn', values: ['CopyBlob', 'PutBlob', 'PutBlockList', 'FlushWithClose'] }
      ]
    }
  }
}
