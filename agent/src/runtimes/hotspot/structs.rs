//! Finds the JVM's variables and the offsets of its fields in `gHotSpotVMStructs`, by name.

use std::ffi::CStr;

use crate::runtimes::memory::{is_text, pointer, read};

/// An array of entries, which ends with one that has no name.
struct Table {
    start: usize,
    stride: usize,
    /// Where an entry has the name of its type.
    type_name: usize,
}

impl Table {
    /// The entries for one type.
    fn entries(&self, name: &str) -> impl Iterator<Item = usize> {
        let entries = (0..1 << 14).map(|at| self.start.wrapping_add(self.stride.wrapping_mul(at)));
        (entries.map_while(|entry| Some((entry, pointer(entry, self.type_name)?))))
            .filter_map(move |(entry, found)| is_text(found, name).then_some(entry))
    }
}

/// Where a compiled method keeps its debug information.
pub enum Scopes {
    /// Up to 22, within the method. All but `code` and `data` are offsets of offsets.
    Inside {
        code: usize,
        data: usize,
        pcs_end: usize,
        metadata: usize,
    },
    /// From 23 on, in a block of its own.
    Outside {
        code: usize,
        immutable: usize,
        data: usize,
        metadata: Metadata,
    },
}

/// Where such a method has its list of the methods in it.
#[derive(Clone, Copy)]
pub enum Metadata {
    /// In 23 and 24, within the method: at an offset of 16 bits into its data.
    Inside { data: usize, offset: usize },
    /// From 25 on, in another block, after the relocations.
    Outside { mutable: usize, relocations: usize },
}

/// Addresses of variables, offsets of fields, and sizes of types.
pub struct Vm {
    pub version: u32,
    pub call_stub_return: usize,

    pub code_heaps: usize,
    pub array_len: usize,
    pub array_data: usize,
    pub code_heap_memory: usize,
    pub code_heap_map: usize,
    pub code_heap_shift: usize,
    pub space_low: usize,
    pub space_high: usize,
    pub block_used: usize,
    pub block_size: usize,
    pub blob_name: usize,
    pub blob_frame_words: usize,

    pub compiled_method: usize,
    pub compiled_pcs: usize,
    pub scopes: Scopes,
    pub pc_offset: usize,
    pub pc_scope: usize,
    pub pc_size: usize,

    pub method_constants: usize,
    pub constants_size: usize,
    pub constants_pool: usize,
    pub constants_flags: usize,
    pub constants_code_size: usize,
    pub constants_name: usize,
    pub pool_size: usize,
    pub pool_class: usize,
    pub pool_file: usize,
    pub class_name: usize,
    pub symbol_len: usize,
    pub symbol_body: usize,
}

impl Vm {
    /// `variable` gives the address of one that `libjvm.so` exports.
    pub fn read(variable: impl Fn(&CStr) -> Option<usize>) -> Option<Self> {
        let value = |name| read::<usize>(variable(name)?, 0);
        let fields = Table {
            start: value(c"gHotSpotVMStructs")?,
            stride: value(c"gHotSpotVMStructEntryArrayStride")?,
            type_name: value(c"gHotSpotVMStructEntryTypeNameOffset")?,
        };
        let types = Table {
            start: value(c"gHotSpotVMTypes")?,
            stride: value(c"gHotSpotVMTypeEntryArrayStride")?,
            type_name: value(c"gHotSpotVMTypeEntryTypeNameOffset")?,
        };
        let field_name = value(c"gHotSpotVMStructEntryFieldNameOffset")?;
        let field_offset = value(c"gHotSpotVMStructEntryOffsetOffset")?;
        let field_address = value(c"gHotSpotVMStructEntryAddressOffset")?;
        let field_type = value(c"gHotSpotVMStructEntryTypeStringOffset")?;
        let type_size = value(c"gHotSpotVMTypeEntrySizeOffset")?;

        let field = |owner, name| {
            let is_it =
                |&entry: &usize| pointer(entry, field_name).is_some_and(|it| is_text(it, name));
            fields.entries(owner).find(is_it)
        };
        let offset = |owner, name| read(field(owner, name)?, field_offset);
        // A later version may keep a field's name, and make it narrower.
        let typed = |owner, name, types: &[&str]| {
            let found = pointer(field(owner, name)?, field_type)?;
            (types.iter().any(|it| is_text(found, it))).then(|| offset(owner, name))?
        };
        let int = |owner, name| typed(owner, name, &["int", "uint", "u4", "uint32_t"]);
        let address = |owner, name| pointer(field(owner, name)?, field_address);
        let size = |name| read(types.entries(name).next()?, type_size);

        let version = read(address("Abstract_VM_Version", "_vm_major_version")?, 0)?;
        let metadata_outside = || {
            Some(Metadata::Outside {
                mutable: offset("CodeBlob", "_mutable_data")?,
                relocations: int("CodeBlob", "_relocation_size")?,
            })
        };
        let metadata_inside = || {
            Some(Metadata::Inside {
                data: int("CodeBlob", "_data_offset")?,
                offset: typed("nmethod", "_metadata_offset", &["u2", "uint16_t"])?,
            })
        };
        let scopes = match version {
            17..=22 => Scopes::Inside {
                code: offset("CodeBlob", "_code_begin")?,
                data: offset("CompiledMethod", "_scopes_data_begin")?,
                pcs_end: offset("nmethod", "_dependencies_offset")?,
                metadata: offset("nmethod", "_metadata_offset")?,
            },
            23.. => Scopes::Outside {
                code: int("CodeBlob", "_code_offset")?,
                immutable: offset("nmethod", "_immutable_data")?,
                data: int("nmethod", "_scopes_data_offset")?,
                metadata: metadata_outside().or_else(metadata_inside)?,
            },
            _ => return None,
        };
        Some(Self {
            version,
            call_stub_return: address("StubRoutines", "_call_stub_return_address")?,

            code_heaps: address("CodeCache", "_heaps")?,
            array_len: offset("GrowableArrayBase", "_len")?,
            array_data: offset("GrowableArray<int>", "_data")?,
            code_heap_memory: offset("CodeHeap", "_memory")?,
            code_heap_map: offset("CodeHeap", "_segmap")?,
            code_heap_shift: offset("CodeHeap", "_log2_segment_size")?,
            space_low: offset("VirtualSpace", "_low")?,
            space_high: offset("VirtualSpace", "_high")?,
            block_used: offset("HeapBlock::Header", "_used")?,
            block_size: size("HeapBlock")?,
            blob_name: offset("CodeBlob", "_name")?,
            blob_frame_words: int("CodeBlob", "_frame_size")?,

            compiled_method: offset("CompiledMethod", "_method")
                .or_else(|| offset("nmethod", "_method"))?,
            compiled_pcs: int("nmethod", "_scopes_pcs_offset")?,
            scopes,
            pc_offset: offset("PcDesc", "_pc_offset")?,
            pc_scope: offset("PcDesc", "_scope_decode_offset")?,
            pc_size: size("PcDesc").filter(|&size| size > 0)?,

            method_constants: offset("Method", "_constMethod")?,
            constants_size: size("ConstMethod")?,
            constants_pool: offset("ConstMethod", "_constants")?,
            constants_flags: offset("ConstMethod", "_flags")
                .or_else(|| offset("ConstMethod", "_flags._flags"))?,
            constants_code_size: offset("ConstMethod", "_code_size")?,
            constants_name: offset("ConstMethod", "_name_index")?,
            pool_size: size("ConstantPool")?,
            pool_class: offset("ConstantPool", "_pool_holder")?,
            pool_file: offset("ConstantPool", "_source_file_name_index")?,
            class_name: offset("Klass", "_name")?,
            symbol_len: offset("Symbol", "_length")?,
            symbol_body: offset("Symbol", "_body")?,
        })
    }
}
