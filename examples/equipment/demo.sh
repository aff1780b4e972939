print_step "An ERP system records the location of each machine. A Dataset stores that data, and a Pipeline adds it to messages."
run_command 'twinmapper apply equipment.yaml erp-context.yaml'
run_command 'twinmapper load equipment equipment.csv'
run_command 'twinmapper enrich erp-context telemetry.jsonl'

print_step "The last message matched no record. --explain shows the reason."
run_command 'tail -n 1 telemetry.jsonl | twinmapper enrich erp-context --explain'

print_step "A record with an existing primary key replaces the stored record. A record with a new key is added."
run_command 'twinmapper load equipment changes.json'
run_command 'twinmapper records equipment --key location=Tacoma'

print_step "A pipeline can also filter messages and write to another dataset. In Azure, this pipeline reads an event hub."
run_command 'twinmapper apply hot-assets.yaml'
run_command 'twinmapper enrich find-hot-assets telemetry.jsonl'
run_command 'twinmapper records hot-assets'
