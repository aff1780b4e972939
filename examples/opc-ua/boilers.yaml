kind: Product
name: boilers
type: IOT_HUB
match: .body.MessageType == "ua-data"
digitalTwins: plant
mapping:
  modelId: dtmi:example:Boiler;1
  # One record for each tag of each frame. A keep-alive has no Payload, and so produces no record.
  # A value whose status is not Good is omitted.
  records: |
    .Messages[]
    | .DataSetWriterName as $boiler
    | .Payload // {} | to_entries[]
    | select((.value.StatusCode.Code // 0) < 1073741824)
    | {boiler: $boiler, tag: .key, value: .value.Value, time: .value.SourceTimestamp}
  id: {from: boiler}
  timestamp: {from: time}
  long: {key: tag, value: value}
