print_step "A pipeline reads an ERP system's Cosmos DB into a dataset every five minutes. Its stored key is never displayed."
run_command 'twinmapper apply erp.yaml'
run_command 'twinmapper get erp-assets'

print_step "With a real account, 'twinmapper pull erp-assets' reads the source. This demo reads the documents from a file."
run_command 'twinmapper enrich erp-assets assets.jsonl'

print_step "Messages are now enriched with each machine's site."
run_command 'twinmapper enrich asset-context telemetry.jsonl'
