# Readings are sent directly to Azure Data Explorer, and no twin is updated.
kind: Product
name: pumps-direct
type: IMPORT_JOB
digitalTwins: gencsv-demo
updateDigitalTwins: false
mapping:
  modelId: dtmi:example:Pump;1
  id: {from: Pump}
  timestamp: {from: Time, timeZone: Europe/Brussels}
  properties:
    - {from: 'Temp [C]', name: temperature, type: double}
    - {from: 'Pressure [mbar]', name: pressure, type: double, scale: 0.001}
    - {from: State, name: state, type: string}
  nullValues: ['-9999']
