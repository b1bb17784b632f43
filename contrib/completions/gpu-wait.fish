complete -c gpu-wait -s w -l wait -d 'Give up after this long; 0 only looks' -r
complete -c gpu-wait -l hosts -d 'Use these hosts over ssh, in place of this one' -r
complete -c gpu-wait -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-wait -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-wait -s f -l follow -d 'Print the jobs\' output meanwhile, from the start'
complete -c gpu-wait -s q -l quiet -d 'Say nothing of failures or progress'
complete -c gpu-wait -s h -l help -d 'Print help'
complete -c gpu-wait -s V -l version -d 'Print version'
