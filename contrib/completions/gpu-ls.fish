complete -c gpu-ls -l user -d 'Only this user\'s rows' -r
complete -c gpu-ls -l tag -d 'Only rows with this tag; FILE also matches a batch\'s FILE:LINE' -r
complete -c gpu-ls -l since -d 'Jobs, history and usage from then: 2026-11-01T08:00, yesterday, or 7d ago' -r
complete -c gpu-ls -l until -d 'The same before then; the plan up to then, such as +8h' -r
complete -c gpu-ls -l log-dir -d 'The folder of the batch to list' -r -F
complete -c gpu-ls -l format -d 'table, short (as on a terminal), csv, tsv, json, or prometheus' -r -f -a "table\t''
short\t''
csv\t''
tsv\t''
json\t''
prometheus\t''"
complete -c gpu-ls -l color -d 'auto, always or never' -r -f -a "auto\t''
always\t''
never\t''"
complete -c gpu-ls -l hosts -d 'Use these hosts over ssh, in place of this one' -r
complete -c gpu-ls -s o -l columns -d 'Print these columns, split by commas, or `all`' -r
complete -c gpu-ls -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-ls -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-ls -l watch -d 'Redraw every second, until q or Ctrl-C'
complete -c gpu-ls -l me -d 'Only your own rows'
complete -c gpu-ls -l csv -d 'Print CSV'
complete -c gpu-ls -l json -d 'Print a JSON array of flat objects'
complete -c gpu-ls -l no-header -d 'Leave out the header line'
complete -c gpu-ls -s h -l help -d 'Print help'
complete -c gpu-ls -s V -l version -d 'Print version'
