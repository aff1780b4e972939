kind: Product
name: gateways
type: IOT_HUB
match: .properties.kind == "health"
digitalTwins: plant
mapping:                # id defaults to the sending device, and timestamp to the hub's enqueued time
  modelId: dtmi:example:Gateway;1
