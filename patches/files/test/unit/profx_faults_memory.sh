#!/bin/sh

if [ "x${enable_prof}" = "x1" ] ; then
  export MALLOC_CONF="prof:true,prof_active:false,lg_prof_sample:0,prof_totals_max:1000,prof_peak:true,prof_prefix:"
fi
