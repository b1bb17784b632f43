complete -c gpu-claim -l for -d 'Hold the claim for this long; with --renew, +DUR adds to what is left' -r
complete -c gpu-claim -l time -d 'Slurm\'s name for `--for`' -r
complete -c gpu-claim -l from -d 'Book from then: 09:00, friday 9am, 2027-03-01 09:00 or +2h' -r
complete -c gpu-claim -s s -l startup-time -d 'Hold it while the job starts up [default: 30s]' -r
complete -c gpu-claim -l pid -d 'Hold it until this process ends' -r
complete -c gpu-claim -l tag -d 'Name the claim; the same request again returns it' -r
complete -c gpu-claim -l note -d 'Tell others what it is for' -r
complete -c gpu-claim -l user -d 'Act for this user (root only)' -r
complete -c gpu-claim -l job -d 'Act for the job whose prolog or epilog this is: sge or slurm' -r -f -a "sge\t''
slurm\t''"
complete -c gpu-claim -l release -d 'End the claims named by IDs, prefixes or tags (`-` reads stdin), --tag or -d' -r
complete -c gpu-claim -l renew -d 'Give those leases, jobs or batches --for DUR from now' -r
complete -c gpu-claim -l cancel -d 'End those jobs or batches, or take them out of the queue' -r
complete -c gpu-claim -l format -d 'list (0,1), uuid, id, env, vars or json' -r -f -a "list\t''
uuid\t''
id\t''
env\t''
vars\t''
json\t''"
complete -c gpu-claim -s E -l conflict-exit-code -d 'The exit status for "not obtained"' -r
complete -c gpu-claim -s n -l count -d 'How many, all or nothing: N, MIN-MAX or `all` [default: 1]' -r
complete -c gpu-claim -s d -l devices -d 'Exactly these: indices, ranges or UUIDs; `-` reads stdin' -r
complete -c gpu-claim -l among -d 'Choose from these, earlier ones preferred' -r
complete -c gpu-claim -l exclude -d 'Never these' -r
complete -c gpu-claim -s m -l mem -d 'Share a GPU with others, and claim this much of it: 512M, 20G, 50%' -r
complete -c gpu-claim -l stack -d 'Share a GPU with your own jobs alone, while it is under PCT (50) % full' -r
complete -c gpu-claim -l min-free -d 'Only devices with this much memory left; this alone shares nothing' -r
complete -c gpu-claim -l model -d 'Only devices whose name contains TEXT' -r
complete -c gpu-claim -l max-util -d 'Only devices at most this utilised' -r
complete -c gpu-claim -l max-used -d 'An idle device has at most this in use [default: 1024M]' -r
complete -c gpu-claim -l settle -d 'Only devices seen free of unclaimed use for this long' -r
complete -c gpu-claim -l gate -d 'Go on only when this shell command exits 0; repeatable' -r
complete -c gpu-claim -s w -l wait -d 'Wait at most this long: 90, 1.5h, 1h30m; 0 is one try' -r
complete -c gpu-claim -l claim -d 'Choose within this claim of yours, by ID or tag [env: GPU_CLAIM]' -r
complete -c gpu-claim -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-claim -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-claim -l hosts -d 'With --cancel: on these hosts, over ssh' -r
complete -c gpu-claim -l adopt -d 'Claim the devices that only your own processes use'
complete -c gpu-claim -l json -d 'The same as --format json'
complete -c gpu-claim -s q -l quiet -d 'Do not say why it waits'
complete -c gpu-claim -s h -l help -d 'Print help'
complete -c gpu-claim -s V -l version -d 'Print version'
