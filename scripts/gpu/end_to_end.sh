# shellcheck shell=bash
# shellcheck disable=SC2154  # `run`, which sources this, sets the sizes and the paths.
# The checks that need servers. They use only the embag command, so they need no Python.

declare -A address
servers=()

# start_server NAME ARGUMENT... leaves the address in ${address[NAME]}.
start_server() {
  local name=$1 log=$work/$1.log
  : >"$log"
  "${launcher[@]}" "$kit/bin/$server" --listen=127.0.0.1:0 --metrics-listen=none "${@:2}" \
    >>"$log" 2>&1 &
  servers+=($!)
  until grep -q 'serving at' "$log"; do
    kill -0 $! 2>/dev/null || fail "the $name server did not start: $(cat "$log")"
    sleep 0.05
  done
  address[$name]=$(sed -nE 's/.*serving at (\S+).*/\1/p' "$log")
}

stop_servers() {
  local pid running=("${servers[@]}")
  servers=()
  kill "${running[@]}"
  for pid in "${running[@]}"; do
    wait "$pid" || fail "a server exited with status $?: $(tail -n 5 "$work"/*.log)"
  done
}

# ask NAME ARGUMENT... runs the embag command against that server.
ask() { run embag --address="${address[$1]}" "${@:2}"; }

# expect STATUS ARGUMENT... requires this exit status, and identical output, from every server.
expect() {
  local name status
  for name in cpu cuda mixed; do
    status=0
    ask "$name" "${@:2}" --json >"$work/$name.answer" 2>&1 || status=$?
    ((status == $1)) || fail "$name, embag ${*:2}: $(head -c 300 "$work/$name.answer")"
    cmp "$work/cpu.answer" "$work/$name.answer" || fail "$name differs from cpu: embag ${*:2}"
  done
  ((++compared))
}

compare_model() {
  local pooling table=(--model="$1" table_00) bags=(7 - "5,1,5,299" "$(seq -s, 0 299)")
  for pooling in sum mean mean_by_count sqrtn max min none; do
    expect 0 lookup "${table[@]}" "${bags[@]}" --pooling="$pooling"
  done
  expect 0 lookup "${table[@]}" 7 - 5,1,299 --pooling=prod # A longer product would be rounded.
  expect 0 lookup "${table[@]}" 1,2,300 4 --weights=0.3,-2,1,7 --pooling=sqrtn --normalize \
    --on-missing=default_row --output-dtype=bfloat16
  expect 0 gather "${table[@]}" 0,299,-1
  expect 0 gather "${table[@]}" 3,0,-2 --axis=1
  expect 0 gather-nd "${table[@]}" 0,1 299,-1
  # No sums here: a sum of floats depends on its order, so the C++ suites check it with a tolerance.
  expect 0 reduce "${table[@]}" max,min --axis=0
}

compare_answers() {
  local format width name models=() compared=0 refusal
  for format in "${formats[@]}"; do
    for width in "${widths[@]}"; do
      models+=("$work/${format#*=}_$width.safetensors")
      run embag synth "${models[-1]}" --max-rows=300 --width="$width" "--$format" >/dev/null
    done
  done
  start_server cpu --device=cpu "${models[@]}"
  start_server cuda --device=cuda "${models[@]}"
  start_server mixed --device=auto --gpu-memory-limit=400KB "${models[@]}"
  [[ $(ask cuda models) != *" cpu"* ]] || fail "--device=cuda left a table on the CPU"
  [[ $(ask mixed models) == *" cuda:"*" cpu"* ]] || fail "--device=auto did not mix the devices"

  for name in "${models[@]}"; do compare_model "$(basename "$name" .safetensors)"; done
  expect 0 reduce --model=int8_128 table_00 sum,mean,prod,l1,l2,sum_square --rows=4,4,299
  expect 1 lookup --model=int8_128 table_00 1,300
  expect 1 gather --model=int8_128 table_00 1,-301
  ask mixed bench --model=int8_128 --batch=2 --concurrency=16 --warm-up=0 --duration="$seconds" \
    >/dev/null
  stop_servers
  refusal=$(run "$server" --listen=127.0.0.1:0 --metrics-listen=none --device=cuda \
    --gpu-memory-limit=1KB "${models[0]}" 2>&1) && fail "1 KB of GPU memory was enough"
  [[ $refusal == *"bytes of GPU memory"* ]] || fail "$refusal"
  echo "$compared calls got the same answer from the CPU, the GPU and a mix of both"
}

# The tables hold small integers, whose scores are exact in any order.
compare_rows_and_scores() {
  expect 0 lookup table_00 "$(seq -s, 0 19)" 7 --pooling=sum
  expect 0 score table_00 --query=table_01=1,2 --top-k=20 --exclude=3,7
  expect 0 score table_00 --query=table_01=3 --candidates=7,0,4999,7
}

compare_changes() {
  local name version folder=$work/versions compared=0
  local flags=(--poll-seconds=0.05 --admin-token-file="$work/token" "$folder")
  for _ in {1..8}; do printf %04x "$RANDOM"; done >"$work/token"
  for version in 1 2 3; do
    mkdir -p "$folder/.$version"
    run embag synth "$folder/.$version/model.safetensors" --max-rows=5000 --dtype=int8 --width=4 \
      --seed="$version" >/dev/null
  done
  mv "$folder/.1" "$folder/1"
  start_server cpu --device=cpu --state-dir="$work/cpu" "${flags[@]}"
  start_server cuda --device=cuda --state-dir="$work/cuda" "${flags[@]}"
  start_server mixed --device=auto --gpu-memory-limit=200KB --state-dir="$work/mixed" "${flags[@]}"
  for version in 1 2 3; do
    ((version == 1)) || mv "$folder/.$version" "$folder/$version"
    for name in cpu cuda mixed; do ask "$name" wait versions --version="$version" >/dev/null; done
    [[ $(ask mixed models) == *" cuda:"*" cpu"* ]] || fail "version $version is on one device"
    compare_rows_and_scores
    expect 0 update table_00 --version="$version" 7=100,-100,100,-100 0=1,2,3,4 --erase=5,4999 \
      --token-file="$work/token"
    compare_rows_and_scores
  done
  stop_servers
  echo "$compared calls got the same answer from all three, through two swaps and three updates"
}

# measure NAME BATCH CONCURRENCY FIELD prints that field of the load generator's report.
measure() {
  ask "$1" bench --batch="$2" --concurrency="$3" --connections="$(($3 > 1 ? 4 : 1))" --json \
    --warm-up=0.1 --duration="$seconds" | sed -E "s/.*\"$4\":([0-9.e+-]+).*/\\1/"
}

# Prints a table of both servers' latency and throughput on the workload, and where they cross.
find_crossover() {
  local batch name figures
  make_workload
  start_server cpu --device=cpu "$workload"
  start_server cuda --device=cuda "$workload"
  for batch in "${batches[@]}"; do
    figures=$batch
    for name in cpu cuda; do figures+=" $(measure "$name" "$batch" 1 p50)"; done
    for name in cpu cuda; do figures+=" $(measure "$name" "$batch" 16 samples_per_second)"; done
    echo "$figures"
  done >"$work/figures"
  stop_servers
  awk '
    function verdict(what, from) {
      print "In " what (from ? ", the GPU beats the CPU from batch " from " on." \
                             : ", the GPU does not beat the CPU at the largest batch.")
    }
    BEGIN {
      print "| batch | CPU p50, ms | GPU p50, ms | CPU, samples/s | GPU, samples/s |"
      print "|---|---|---|---|---|"
    }
    {
      printf "| %d | %.3f | %.3f | %.0f | %.0f |\n", $1, $2, $3, $4, $5
      if ($3 >= $2) sooner = 0; else if (!sooner) sooner = $1
      if ($5 <= $4) more = 0; else if (!more) more = $1
    }
    END { print ""; verdict("latency (1 caller)", sooner); verdict("throughput (16 callers)", more) }
  ' "$work/figures"
}
