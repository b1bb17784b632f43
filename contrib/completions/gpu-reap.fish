complete -c gpu-reap -l source -d 'What reserves: claims, slurm, sge or exec:CMD; repeatable' -r
complete -c gpu-reap -l query-interval -d 'How often to look [default: 2s]' -r
complete -c gpu-reap -l grace -d 'From the warning to TERM [default: 60s]' -r
complete -c gpu-reap -s k -l kill-after -d 'From TERM to KILL, or `never` [default: 30s]' -r
complete -c gpu-reap -l spare-user -d 'Never this user\'s processes; repeatable' -r
complete -c gpu-reap -l spare-command -d 'Never processes of this name; repeatable' -r
complete -c gpu-reap -l overstay -d 'End a process this long after its lease expired' -r
complete -c gpu-reap -l unused -d 'Report claims unused for this long; --kill ends such leases' -r
complete -c gpu-reap -l idle -d 'Watch for claims that hold memory at 0% utilisation this long' -r
complete -c gpu-reap -l sge-resource -d 'Grid Engine\'s complex for GPUs [default: gpu]' -r
complete -c gpu-reap -l notify-email -d 'Mail each notice here; repeatable' -r
complete -c gpu-reap -l notify-command -d 'Give each notice to this shell command, as JSON on stdin' -r
complete -c gpu-reap -s o -l columns -d 'Print these columns, split by commas, or `all`' -r
complete -c gpu-reap -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-reap -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-reap -l kill -d 'Warn, then send TERM, then KILL; needs a source'
complete -c gpu-reap -l watch -d 'Keep watching, and print each change'
complete -c gpu-reap -s a -l all -d 'Also list what is covered or spared'
complete -c gpu-reap -l containers -d 'Also end processes in containers'
complete -c gpu-reap -l csv -d 'Print CSV'
complete -c gpu-reap -l json -d 'Print a JSON array of flat objects'
complete -c gpu-reap -l no-header -d 'Leave out the header line'
complete -c gpu-reap -s h -l help -d 'Print help'
complete -c gpu-reap -s V -l version -d 'Print version'
