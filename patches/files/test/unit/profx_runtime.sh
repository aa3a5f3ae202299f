#!/bin/sh
# shellcheck disable=SC2154 # The test runner sets enable_prof.

if [ "${enable_prof}" = 1 ]; then
  export MALLOC_CONF="prof:true,prof_active:true,lg_prof_sample:0"
fi
