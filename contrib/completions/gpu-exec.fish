complete -c gpu-exec -s t -l timeout -d 'Limit the run, which may let it start sooner; 0 is no limit' -r
complete -c gpu-exec -l time -d 'Slurm\'s name for `--timeout`. It needs a unit, since Slurm takes a bare number for minutes' -r
complete -c gpu-exec -l deadline -d 'Limit the wait and the run together' -r
complete -c gpu-exec -l signal -d 'The signal to send at a limit, or to yield' -r
complete -c gpu-exec -s k -l kill-after -d 'Send KILL this long after it; 0 is never [default: 30s]' -r
complete -c gpu-exec -l tag -d 'Name the job' -r
complete -c gpu-exec -l note -d 'Tell others what it is for' -r
complete -c gpu-exec -s s -l startup-time -d 'How long the job may take to reach its GPUs [default: 30s]' -r
complete -c gpu-exec -s E -l conflict-exit-code -d 'The exit status for "not obtained"' -r
complete -c gpu-exec -l after -d 'Start only once these jobs have succeeded: an ID or a tag; repeatable' -r
complete -c gpu-exec -l log-dir -d 'Keep the output here, and a batch\'s statuses' -r -F
complete -c gpu-exec -l notify-command -d 'Run this shell command at the end, with JSON on its stdin' -r
complete -c gpu-exec -l hosts -d 'Use these hosts over ssh, in place of this one' -r
complete -c gpu-exec -s n -l count -d 'How many GPUs: N, MIN-MAX, `all`, or 0 for none [default: 1]' -r
complete -c gpu-exec -s d -l devices -d 'Exactly these: indices, ranges or UUIDs; `-` reads stdin' -r
complete -c gpu-exec -l among -d 'Choose from these, earlier ones preferred' -r
complete -c gpu-exec -l exclude -d 'Never these' -r
complete -c gpu-exec -s m -l mem -d 'Share a GPU with others, and claim this much of it: 512M, 20G, 50%' -r
complete -c gpu-exec -l stack -d 'Share a GPU with your own jobs alone, while it is under PCT (50) % full' -r
complete -c gpu-exec -l min-free -d 'Only devices with this much memory left; this alone shares nothing' -r
complete -c gpu-exec -l model -d 'Only devices whose name contains TEXT' -r
complete -c gpu-exec -l max-util -d 'Only devices at most this utilised' -r
complete -c gpu-exec -l max-used -d 'An idle device has at most this in use [default: 1024M]' -r
complete -c gpu-exec -l settle -d 'Only devices seen free of unclaimed use for this long' -r
complete -c gpu-exec -l gate -d 'Go on only when this shell command exits 0; repeatable' -r
complete -c gpu-exec -s w -l wait -d 'Wait at most this long: 90, 1.5h, 1h30m; 0 is one try' -r
complete -c gpu-exec -l claim -d 'Choose within this claim of yours, by ID or tag [env: GPU_CLAIM]' -r
complete -c gpu-exec -l config -d 'The config file; hold files lie beside it [env: GPU_CONFIG]' -r -F
complete -c gpu-exec -l state-dir -d 'The folder of claims [env: GPU_STATE_DIR]' -r -F
complete -c gpu-exec -l batch -d 'Run a shell command a line, as many at once as fit; `-` is stdin' -r -F
complete -c gpu-exec -l max-gpus -d 'Hold at most this many devices at once' -r
complete -c gpu-exec -l halt -d 'Start no more lines once N have failed' -r
complete -c gpu-exec -l retries -d 'Rerun a line that fails, up to N times' -r
complete -c gpu-exec -l preemptible -d 'Run on whatever is free or kept, and yield to ordinary requests'
complete -c gpu-exec -l requeue -d 'After yielding, wait again and rerun the command'
complete -c gpu-exec -l first -d 'Go ahead of your own other requests'
complete -c gpu-exec -l kill-leftovers -d 'End what the command leaves that would keep its claim'
complete -c gpu-exec -l enforce -d 'End the job for any use beyond its claim, even of what is free'
complete -c gpu-exec -l shell -d 'Run the words as one command line, in bash by default'
complete -c gpu-exec -l uuid -d 'Put UUIDs in CUDA_VISIBLE_DEVICES or its like'
complete -c gpu-exec -l indices -d 'Put indices there, even if they could shift'
complete -c gpu-exec -s q -l quiet -d 'Do not say why it waits'
complete -c gpu-exec -l detach -d 'Print the job\'s ID and return; it survives a logout'
complete -c gpu-exec -l resume -d 'Skip the lines that succeeded in --log-dir'
complete -c gpu-exec -l follow -d 'Keep reading the file as lines are appended'
complete -c gpu-exec -s h -l help -d 'Print help'
complete -c gpu-exec -s V -l version -d 'Print version'
