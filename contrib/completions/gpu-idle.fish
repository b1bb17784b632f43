complete -c gpu-idle -l format -d 'lines, list (0,1), uuid or json' -r -f -a "lines\t''
list\t''
uuid\t''
json\t''"
complete -c gpu-idle -s t -l timeout -d 'For a job with this time limit; 0 is for one that takes none' -r
complete -c gpu-idle -s d -l devices -d 'Exactly these: indices, ranges or UUIDs; `-` reads stdin' -r
complete -c gpu-idle -l among -d 'Choose from these, earlier ones preferred' -r
complete -c gpu-idle -l exclude -d 'Never these' -r
complete -c gpu-idle -s m -l mem -d 'Share a GPU with others, and claim this much of it: 512M, 20G, 50%' -r
complete -c gpu-idle -l stack -d 'Share a GPU with your own jobs alone, while it is under PCT (50) % full' -r
complete -c gpu-idle -l min-free -d 'Only devices with this much memory left; this alone shares nothing' -r
complete -c gpu-idle -l model -d 'Only devices whose name contains TEXT' -r
complete -c gpu-idle -l max-util -d 'Only devices at most this utilised' -r
complete -c gpu-idle -l max-used -d 'An idle device has at most this in use [default: 1024M]' -r
complete -c gpu-idle -l settle -d 'Only devices seen free of unclaimed use for this long' -r
complete -c gpu-idle -l gate -d 'Go on only when this shell command exits 0; repeatable' -r
complete -c gpu-idle -s w -l wait -d 'Wait at most this long: 90, 1.5h, 1h30m; 0 is one try' -r
complete -c gpu-idle -l claim -d 'Choose within this claim of yours, by ID or tag [env: GPU_CLAIM]' -r
complete -c gpu-idle -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-idle -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-idle -s n -l count -d 'How many, all or nothing: N, MIN-MAX or `all` [default: every free one]' -r
complete -c gpu-idle -l json -d 'The same as --format json'
complete -c gpu-idle -s q -l quiet -d 'Print nothing; only set the exit status'
complete -c gpu-idle -l why -d 'Explain each device instead'
complete -c gpu-idle -s h -l help -d 'Print help'
complete -c gpu-idle -s V -l version -d 'Print version'
