"""Detection of lost H.264 frames. FFmpeg conceals them without an error, which smears the image.

The syntax elements are those of ITU-T H.264, sections 7.3.2.1.1 and 7.3.3.
"""

import re

_SPS_PATTERN = re.compile(rb"\x00\x00\x01[\x27\x47\x67]")
_PROFILES_WITHOUT_CHROMA_FORMAT = 66, 77, 88
_MAX_SPS_BYTES = 1024
_MAX_SLICE_HEADER_BYTES = 24
_IDR_NAL_TYPE = 5


class _BitReader:
    """Reads the body of a NAL unit. Raises ValueError past its end."""

    def __init__(self, escaped: bytes) -> None:
        payload = escaped.replace(b"\0\0\3", b"\0\0")
        self._bits = f"{int.from_bytes(payload, 'big'):0{8 * len(payload)}b}"
        self._offset = 0

    def read_bits(self, count: int) -> int:
        self._offset += count
        return int(self._bits[self._offset - count : self._offset], 2)

    def read_exp_golomb(self) -> int:
        zero_count = self._bits.index("1", self._offset) - self._offset
        return self.read_bits(2 * zero_count + 1) - 1


def _skip_scaling_list(reader: _BitReader, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = reader.read_exp_golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if scale == 0:
            return


def _read_frame_number_width(reader: _BitReader) -> int | None:
    """Read an SPS, and return the bits of `frame_num`, or None if gaps cannot be detected."""
    profile = reader.read_bits(24) >> 16
    reader.read_exp_golomb()  # seq_parameter_set_id
    if profile not in _PROFILES_WITHOUT_CHROMA_FORMAT:
        is_444 = reader.read_exp_golomb() == 3
        if is_444 and reader.read_bits(1):  # separate_colour_plane_flag
            return None
        reader.read_exp_golomb()  # bit_depth_luma_minus8
        reader.read_exp_golomb()  # bit_depth_chroma_minus8
        if reader.read_bits(2) & 1:  # seq_scaling_matrix_present_flag
            for index in range(12 if is_444 else 8):
                if reader.read_bits(1):
                    _skip_scaling_list(reader, 16 if index < 6 else 64)
    width = reader.read_exp_golomb() + 4
    order_count_type = reader.read_exp_golomb()
    if order_count_type == 0:
        reader.read_exp_golomb()  # log2_max_pic_order_cnt_lsb_minus4
    elif order_count_type == 1:
        reader.read_bits(1)  # delta_pic_order_always_zero_flag
        reader.read_exp_golomb()  # offset_for_non_ref_pic
        reader.read_exp_golomb()  # offset_for_top_to_bottom_field
        for _ in range(reader.read_exp_golomb()):
            reader.read_exp_golomb()  # offset_for_ref_frame
    reader.read_exp_golomb()  # max_num_ref_frames
    are_gaps_allowed = reader.read_bits(1)
    return None if are_gaps_allowed or width > 16 else width


class H264GapDetector:
    """Tracks `frame_num`, which each reference frame increments."""

    def __init__(self) -> None:
        self._frame_number_width: int | None = None
        self._reference_number: int | None = None

    def detect_gap(self, access_unit: bytes, slice_offset: int) -> bool:
        """Return whether a reference frame is missing before `access_unit`.

        Args:
            access_unit: The next frame, in Annex B format.
            slice_offset: The offset of the first slice, after its NAL unit header.
        """
        previous, self._reference_number = self._reference_number, None
        try:
            if sps := _SPS_PATTERN.search(access_unit, 0, slice_offset):
                reader = _BitReader(access_unit[sps.end() : sps.end() + _MAX_SPS_BYTES])
                self._frame_number_width = _read_frame_number_width(reader)
            if self._frame_number_width is None:
                return False
            reader = _BitReader(access_unit[slice_offset : slice_offset + _MAX_SLICE_HEADER_BYTES])
            for _ in range(3):
                reader.read_exp_golomb()  # first_mb_in_slice, slice_type, pic_parameter_set_id
            number = reader.read_bits(self._frame_number_width)
        except ValueError:
            # The decoder reports the corrupt data.
            return False
        reference_priority, nal_type = divmod(access_unit[slice_offset - 1], 32)
        self._reference_number = number if reference_priority else number - 1
        if previous is None or nal_type == _IDR_NAL_TYPE:
            return False
        return (number - previous) % 2**self._frame_number_width > 1
