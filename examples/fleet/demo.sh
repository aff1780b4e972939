print_step "Three vendors use different point names. One dataset maps each name to a twin and a key."
run_command 'twinmapper apply points.yaml vendors.yaml'
run_command 'cat points.csv'
run_command 'twinmapper load points points.csv'
run_command 'twinmapper map controls controls.csv' 3
run_command 'twinmapper send sensors.json --device gateway-2'

print_step "Only the readings of an unknown point are rejected, and the receipt lists the point."
daily_file=$TWINMAPPER_HOME/today.csv
cp controls.csv "$daily_file"
run_command 'twinmapper ingest controls "$daily_file"' 3

print_step "Add the point, and reprocess the delivered files."
run_command 'twinmapper load points new-point.csv'
run_command 'twinmapper replay controls --processed'

print_step "Rows are appended to the file, and only those rows are sent."
run_command 'cat controls-added.csv >> "$daily_file"'
run_command 'twinmapper ingest controls "$daily_file"'

print_step "The vendor corrects 815 to 185. The entire file is sent, and the value delivered last wins."
run_command 'cat controls.csv controls-added.csv | sed s/815/185/ > "$daily_file"'
run_command 'twinmapper ingest controls "$daily_file"'

print_step "A three-year backfill uses queued ingestion. Here each header is a point."
run_command 'twinmapper map meters meters.csv'
run_command 'twinmapper ingest meters meters.csv'

print_step "The sensors are stale: they have sent nothing since their first message."
sleep 1
run_command 'twinmapper status' 1
