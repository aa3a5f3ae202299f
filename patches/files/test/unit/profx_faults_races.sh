#!/bin/sh

if [ "x${enable_prof}" = "x1" ] ; then
  export MALLOC_CONF="prof:true,lg_prof_sample:8,prof_totals_max:100,prof_peak:true,prof_prefix:"
fi
