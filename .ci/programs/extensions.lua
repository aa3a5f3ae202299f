-- Parses a table of orders with the extension LPeg, and sorts it.
local lpeg = require "lpeg"
local field = lpeg.C((1 - lpeg.P ",") ^ 0)
local row = lpeg.Ct(field * ("," * field) ^ 0)

local orders = {}
for line in io.lines() do
  orders[#orders + 1] = row:match(line)
end
table.sort(orders, function(a, b) return a[4] < b[4] end)
print(#orders, table.concat(orders[1], " "))
