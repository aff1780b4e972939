print_step "An OPC UA frame contains many timestamped tags. 'records' splits the frame, and 'long' names each reading."
run_command 'cat boilers.yaml'
run_command 'twinmapper send frame.json --try boilers.yaml'

print_step "Send the frame as IoT Hub would. A keep-alive has no readings, and is not an error."
run_command 'twinmapper apply boilers.yaml'
run_command 'twinmapper send frame.json keep-alive.json --device gateway-7'

print_step "A message that matches no product is stored as a dead letter."
run_command 'twinmapper send health.csv --device gateway-7 --property kind=health --time 2024-01-10T09:00:05Z' 3

print_step "Add a matching product and replay the message, which retains its device id and time."
run_command 'twinmapper apply gateways.yaml'
run_command 'twinmapper replay _unmatched'
run_command 'twinmapper twins'
