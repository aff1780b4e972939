kind: Product
name: controls
description: One row for each point and time, in a file that grows through the day
type: IMPORT_JOB
digitalTwins: gencsv-demo
updateDigitalTwins: false
expectEvery: 15m
mapping:
  modelId: dtmi:example:Equipment;1
  timestamp: {from: Time, timeZone: Europe/Brussels}
  long: {value: Value}
  lookup: {dataset: points, from: Point}
---
kind: Product
name: meters
description: One column for each meter, years at a time
type: IMPORT_JOB
digitalTwins: gencsv-demo
updateDigitalTwins: false
ingestion: queued
mapping:
  modelId: dtmi:example:Meter;1
  timestamp: {from: Datum, timeZone: Europe/Berlin}
  lookup: {dataset: points}
---
kind: Product
name: sensors
description: Messages from a gateway, with one field for each point
type: IOT_HUB
match: .deviceId == "gateway-2"
digitalTwins: gencsv-demo
updateDigitalTwins: false
directTable: genCsvDirectLoadEvents
expectEvery: 1s   # short, so that the product becomes stale during the demo
mapping:
  modelId: dtmi:example:Room;1
  lookup: {dataset: points}
