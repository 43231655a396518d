# shellcheck shell=bash
# Completes yoke's commands, and the options of yrun, yoke and trainer. Anything else is completed
# as a file.

_yoke() {
  local word=$2 words='' help=("$1")
  if [[ ${1##*/} == yoke ]]; then
    if ((COMP_CWORD > 1)); then
      help+=("${COMP_WORDS[1]}")
    else
      words=$("$1" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')
    fi
  fi
  if [[ $word == -* ]]; then
    words=$({ "${help[@]}" --help && [[ ${1##*/} == yrun ]] && srun --help; } 2>/dev/null |
      sed -nE 's/^ +(-[a-zA-Z0-9](,| \[) )?(--[a-z][a-z-]+).*/\3/p')
  elif [[ ${1##*/} == yrun && $word != */* && -n $word ]]; then
    words=$(compgen -c -- "$word")
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word" | sort -u)
}

complete -o default -F _yoke yoke yrun trainer
